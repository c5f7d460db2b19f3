// One episode, or two of the same task: the controls, and the panes that they drive.

const labelOf = ({ stage, step, trial }) => `${stage}${step == null ? "" : `, step ${step}`}, trial ${trial}`;

class EpisodeView {
  constructor(run, episodes) {
    const [episode] = episodes, update = (changes) => this.update(changes);
    this.episodes = episodes;
    this.times = episode.agents.flatMap((agent) => agent.turns.map((turn) => turn.replied)).sort((a, b) => a - b);
    this.actions = { update, goTo: (turn) => this.#slideTo(this.times.indexOf(turn.replied) + 1) };
    this.table = new TablePane(episodes, update);
    this.timeline = new Timeline(episode, this.times.at(-1), update, this.actions.goTo);
    this.slider = html("input", {
      type: "range", max: this.times.length, "aria-label": "Turn", oninput: (event) => this.#slideTo(Number(event.target.value)),
    });
    [this.counter, this.filters, this.answer] = ["counter", "filters", "answer"].map((name) => html("div", { class: name }));
    this.inspector = html("aside", { class: "inspector", tabindex: 0, "aria-label": "Details" });
    const find = html("input", {
      type: "search", "aria-label": "Find", placeholder: "Find a row", value: choices.find, oninput: (event) => update({ find: event.target.value }),
    });
    const { wanted } = episode.table;
    this.element = html("div", { class: ["episode", !this.table.columns.length && "no-table"] },
      html("h1", { title: episode.question }, episode.question),
      html("div", { class: "about" }, html("div", {}, episodes.map((own, side) => this.#facts(own, side))), this.#comparing(run)),
      [...new Set(episodes.flatMap((own) => own.notices))].map(notice),
      wanted && notice(`These columns do not match gold's, which are ${wanted.join(" | ")}.`),
      html("div", { class: "panes" },
        html("div", { class: "work" }, html("div", { class: "controls" }, this.slider, this.counter, this.filters, find),
          this.answer, this.table.element, this.timeline.element),
        this.inspector));
  }

  /** Once the view is on the page, and its panes have their sizes. */
  start() {
    this.update({});
    this.table.revealChosen();
    this.timeline.reveal(Number(choices.agent));
  }

  update(changes) {
    choose(changes);
    const [episode] = this.episodes, total = this.times.length, asked = parseInt(choices.turn);
    const turn = asked >= 0 ? Math.min(asked, total) : total, time = turn === total ? Infinity : this.times[turn - 1] ?? 0;
    this.slider.value = turn;
    show(this.counter, `turn ${count(turn)} of ${count(total)}`);
    this.table.draw(time);
    this.timeline.draw(time, this.table.current);
    this.#drawFilters();
    const hasAnswer = episode.accepted.length > 0 || !this.table.columns.length;
    show(this.answer, hasAnswer && [fact("Answered", time === Infinity && episode.answer), fact("Gold", episode.accepted.join(" / "))]);
    const cell = this.table.chosen(), agent = episode.agents[Number(choices.agent)] ? Number(choices.agent) : 0;
    show(this.inspector, cell
      ? cellView(this.episodes, cell, time, (side, id) => this.#openAgent(side, id))
      : agentView(episode, agent, time, this.actions));
    if ("cell" in changes || "agent" in changes) this.inspector.scrollTop = 0;
  }

  #slideTo(turn) {
    this.update({ turn: turn < this.times.length ? turn : null });
  }

  #openAgent(side, agent) {
    if (side) return void (location.hash = this.#swapped({ agent }));
    this.update({ agent, cell: null });
    this.timeline.reveal(agent);
    this.timeline.element.focus();
  }

  #swapped(more = {}) {
    return linkTo({ episode: choices.versus, versus: choices.episode, only: choices.only, ...more });
  }

  #drawFilters() {
    const filter = (only, label) => button(label, () => this.update({ only }),
      { "aria-pressed": (choices.only ?? "") === only, "data-focus": `only ${only}` });
    show(this.filters, filter("", plural(this.table.current.length, "row")), filter("wrong", `${count(this.table.tally("wrong"))} wrong`),
      this.episodes.length > 1 && filter("different", `${count(this.table.tally("different"))} different`));
  }

  #facts(episode, side) {
    return html("p", { class: "facts" }, this.episodes.length > 1 && html("small", { class: "badge" }, "AB"[side]),
      episode.score && html("b", {}, `Item-F1 ${fixed(episode.score.item_f1)} `),
      faint(joined([episode.outage && `outage: ${episode.outage}`, episode.label, `${count(episode.tokens)} tokens`, `${count(episode.searches)} searches`])));
  }

  #comparing(run) {
    const [{ id, task }] = this.episodes, others = run.episodes.filter((own) => own.task === task && own.id !== id);
    const select = html("select", {
      "aria-label": "Compare", onchange: (event) => (location.hash = linkTo({ episode: id, versus: event.target.value })),
    }, option("", "Compare with…"), others.map((own) => option(own.id, `${labelOf(own)}: ${fixed(own.f1)}`)));
    select.value = choices.versus ?? "";
    return others.length > 0 && html("div", { class: "controls" }, choices.versus && html("a", { href: this.#swapped() }, "Swap"), select);
  }
}
