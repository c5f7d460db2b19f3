// A lane for each agent that has started, with a bar for each of its turns.

const WRITING = ["add_rows", "write_cells", "update_cell", "answer"];
const agentName = (episode, id) => `${episode.agents[id].role} ${id || ""}`.trim();

function kindOf(turn, time) {
  if (turn.answered <= time && turn.results.some((result) => result.error)) return "failed";
  return !turn.calls.length ? "ends" : turn.calls.some((call) => WRITING.includes(call.name)) ? "writes" : "reads";
}

class Timeline {
  /** `goTo(turn)` moves the slider to one of an agent's turns. */
  constructor(episode, end, update, goTo) {
    Object.assign(this, { episode, end, update, goTo, forks: Map.groupBy(episode.forks, (fork) => fork.agent) });
    this.scroller = new Scroller(
      { class: "timeline", role: "listbox", "aria-label": "Agents", onkeydown: onArrows((down, right) => this.#move(down, right)) },
      22, (id) => this.#lane(id));
    const legend = ["reads", "writes", "ends", "failed"].map((kind) => html("small", {}, html("i", { class: `key ${kind}` }), kind));
    show(this.scroller.head, html("div", { class: "lane-head" },
      html("b", {}, plural(episode.agents.length, "agent")), html("span", {}, legend), html("small", {}, "wrong"), html("small", {}, "credit")));
    this.element = this.scroller.element;
  }

  draw(time, rows) {
    const losses = rows.flatMap(({ cells }) => cells.map(({ versions }) => versions[0])).filter((own) => own.state === "wrong");
    Object.assign(this, { time, wrong: Map.groupBy(losses, (own) => own.write.agent) });
    const started = (id) => !id || time === Infinity || this.episode.agents[id].turns[0]?.replied <= time;
    this.scroller.set([...this.episode.agents.keys()].filter(started));
  }

  reveal(id) {
    if (this.scroller.items.includes(id)) this.scroller.reveal(this.scroller.items.indexOf(id));
  }

  #choose(id) {
    this.update({ agent: id, cell: null });
    this.reveal(id);
  }

  #move(down, right) {
    const ids = this.scroller.items, at = ids.indexOf(Number(choices.agent));
    if (at < 0 || !right) return this.#choose(ids[at < 0 ? 0 : clamp(at + down, 0, ids.length - 1)]);
    const { turns } = this.episode.agents[ids[at]], now = Math.min(this.time, this.end);
    const turn = right > 0 ? turns.find((own) => own.replied > now) : turns.findLast((own) => own.replied < now);
    if (turn) this.goTo(turn);
  }

  #lane(id) {
    const { episode, time, end } = this, agent = episode.agents[id], chosen = choices.agent === String(id);
    const bar = (turn) => html("div", {
      class: ["bar", kindOf(turn, time)], title: turn.calls.map((call) => call.name).join(", "),
      style: `left: ${(100 * (turn.began - 1)) / end}%; width: ${(100 * (turn.replied - turn.began + 1)) / end}%`,
    });
    const badges = new Set(this.forks.get(id)?.map((fork) => (fork.dispatch ? "group" : "forked")));
    return html("div", {
      id: `agent-${id}`, class: ["lane", chosen && "chosen"], role: "option", "aria-selected": chosen, onclick: () => this.#choose(id),
    },
    html("span", { title: agent.job }, agentName(episode, id), " ", [...badges].map((own) => html("small", { class: "badge" }, own)), faint(agent.job)),
    html("div", { class: "track" }, agent.turns.filter((turn) => turn.replied <= time).map(bar)),
    html("span", { class: "worse" }, this.wrong.get(id)?.length),
    faint(time === Infinity && signed(agent.credit)));
  }
}
