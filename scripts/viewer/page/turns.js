// What an agent said and got back, and what the trainer made of it.

/** `ahead` is set where the trainer has not taken the episode's step. */
function trainingMark(training, ahead) {
  if (!training) return null;
  const { advantage, weight, copies, forwarded } = training;
  const outcome = ahead ? "not trained on: the step was not taken"
    : forwarded ? "trained on"
    : forwarded === 0 ? "trained on by the KL term only"
    : advantage ? "not trained on: its copies cancel" : "not trained on";
  const isNetted = forwarded != null && (copies > 1 || weight !== 1);
  return html("small", { class: ["mark", !ahead && forwarded != null && "trained"] }, joined([
    outcome, `advantage ${signed(advantage)}`, weight !== 1 && `weight ${brief(weight)}`,
    copies > 1 && `${copies} copies`, isNetted && `${signed(forwarded)} in all`,
  ]));
}

function turnView(turn, heading, answered = true) {
  return html("div", { class: "turn" },
    html("div", { class: "turn-head" }, heading, turn.forced && html("small", { class: "mark" }, "forced")),
    turn.thinking && html("pre", { class: "faint" }, turn.thinking),
    turn.content && html("pre", {}, turn.content),
    turn.calls.map((call) => html("pre", { class: "call" }, `${call.name} ${call.arguments}`)),
    answered && turn.results.map((result) => html("pre", { class: ["result", result.error && "error"] }, result.text)));
}

function tokensView(episode, id, turns) {
  const body = html("pre", { class: "tokens" }, "Loading the tokenizer…");
  episode.runs[id] ??= get("tokens", { id: episode.id, agent: id }).catch((error) => [[-1, "error", error.message]]);
  episode.runs[id].then((runs) =>
    show(body, runs.filter(([turn]) => turn < turns).map(([, mark, text]) => html("span", { class: mark }, text))));
  return [html("p", {}, ["read", "sampled", "trained"].map((mark) => [html("span", { class: mark }, mark), " "])), body];
}

function agentView(episode, id, time, { update, goTo }) {
  const agent = episode.agents[id], turns = agent.turns.filter((turn) => turn.replied <= time), over = time === Infinity;
  const forks = episode.forks.filter((fork) => fork.agent === id), groups = forks.filter((fork) => fork.dispatch);
  const isRecorded = agent.turns.some((turn) => turn.training);
  const facts = [turns.length === agent.turns.length && `stopped: ${agent.stop}`,
    over && agent.credit != null && `credit ${signed(agent.credit)}`,
    over && !isRecorded && agent.advantage != null && `advantage ${signed(agent.advantage)}`, agent.turns[0]?.policy];
  const ownTurn = (turn, at) => [
    turnView(turn, [button(`Turn ${at + 1}`, () => goTo(turn), { class: "link", "data-focus": `turn ${at}` }),
      trainingMark(turn.training, episode.ahead)], turn.answered <= time),
    forks.filter((fork) => !fork.dispatch && fork.turn === at).map((fork) => forkView(fork, episode.ahead)),
  ];
  const toggle = button("Tokens", () => update({ tokens: choices.tokens ? null : 1 }),
    { "aria-pressed": Boolean(choices.tokens), "data-focus": "tokens" });
  return [html("h2", {}, agentName(episode, id), toggle), html("p", { class: "faint" }, joined(facts)),
    groups.map((group) => dispatchView(group, episode.ahead)),
    groups.length > 0 && html("h3", {}, "In this episode ", faint("which is not trained on")),
    choices.tokens ? tokensView(episode, id, turns.length) : [html("pre", { class: "result" }, agent.prompt), turns.map(ownTurn)]];
}
