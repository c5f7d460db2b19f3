// A cell's history: its gold, its blame, and each write's author and source.

const fact = (name, value) => value && html("p", { class: "fact" }, faint(`${name} `), html("span", {}, value));

function writeView(episode, write, time, open) {
  const author = agentName(episode, write.agent) + (write.turn == null ? "" : `, turn ${write.turn + 1}`);
  const passage = episode.table.passages[write.passage];
  return html("div", { class: "turn" },
    fact("Value", html("span", { class: write.right == null ? null : write.right ? "right" : "wrong" }, write.value)),
    fact("Author", button(author, () => open(write.agent), { class: "link" })),
    fact("Credit", time === Infinity && signed(episode.agents[write.agent].credit)),
    write.turn != null && fact("Source", write.source || "none: no page that it read shows this"),
    passage && html("pre", { class: "result" }, passage));
}

/** `open(side, agent)` shows a write's author. */
function cellView(episodes, { row, column, cell: { versions } }, now, open) {
  const key = row.cells[0].versions.map(({ write, cell }) => write?.value ?? cell?.gold).find(Boolean);
  const history = ({ row, cell, state }, side) => {
    const time = side ? Infinity : now, writes = cell?.writes.filter((write) => write.time <= time) ?? [];
    return [episodes.length > 1 && html("h3", {}, `${"AB"[side]}: ${episodes[side].label}`),
      fact("Blame", time === Infinity && cell?.blame), state === "dropped" && fact("Dropped", row.dropped.why || "no reason given"),
      !writes.length && html("p", {}, "Nothing was written."),
      writes.map((write) => writeView(episodes[side], write, time, (agent) => open(side, agent)))];
  };
  return [html("h2", {}, joined([key, column.name])), fact("Gold", versions.map(({ cell }) => cell?.gold).find(Boolean)),
    versions.map(history)];
}
