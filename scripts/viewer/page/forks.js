// Other ways that an agent went on: from one turn, in a search-or-stop fork, or from its start, in a dispatch group.

function continuationView(label, { turns }, first, ahead) {
  const mark = (turn) => trainingMark(turn?.training, ahead);
  // After a recap, turns are in a sample of their own.
  const isNew = (turn) => JSON.stringify(turn.training) !== JSON.stringify(turns[0].training);
  const last = turns.flatMap((turn) => turn.calls).at(-1);
  return html("details", { class: "continuation" },
    html("summary", {}, html("b", {}, label), mark(turns[0]), last && html("small", { class: "call last-call" }, `${last.name} ${last.arguments}`)),
    turns.map((turn, at) => turnView(turn, [faint(`Turn ${first + at + 1}`), isNew(turn) && mark(turn)])));
}

function forkView(fork, ahead) {
  const arm = (move, label) => html("div", {}, fork.continuations.filter((own) => own.move === move)
    .map((own) => continuationView(`${label} ${fixed(own.value)}`, own, fork.turn, ahead)));
  const delta = fork.delta == null ? "every take made the same move" : `Δ ${signed(fork.delta)} in ${fork.measure}`;
  return html("section", { class: "fork" }, html("h3", {}, `Forks of turn ${fork.turn + 1}: ${delta}`),
    html("div", { class: "arms" }, arm("stop", "THINK"), arm("search", "SEARCH")));
}

function dispatchView({ continuations }, ahead) {
  return html("section", { class: "group" },
    html("h3", {}, "Dispatch group ", faint(`${plural(continuations.length, "sample")} of this job`)),
    continuations.map((own) => continuationView(`Return ${fixed(own.value)}`, own, 0, ahead)));
}
