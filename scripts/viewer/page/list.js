// The list of episodes, with its filters.

const LIST_COLUMNS = { stage: "Stage", step: "Step", task: "Task", trial: "Trial", f1: "Item-F1", stop: "Stopped" };
const LIST_ROWS = 100;

class EpisodeList {
  constructor() {
    const filter = (name) => (event) => { choose({ [name]: event.target.value }); this.#drawRows(); };
    this.stage = html("select", { "aria-label": "Stage", onchange: filter("stage") });
    this.rows = html("div");
    this.shown = LIST_ROWS;
    this.element = html("section", { id: "list" }, html("h2", {}, "Episodes"),
      html("div", { class: "controls" }, this.stage,
        html("input", { type: "number", min: 0, "aria-label": "Step", placeholder: "Step", value: choices.step, oninput: filter("step") }),
        html("input", { type: "search", "aria-label": "Task", placeholder: "Task", value: choices.task, oninput: filter("task") })),
      this.rows);
  }

  draw(run) {
    this.run = run;
    const stages = [...new Set([...run.episodes.map((own) => own.stage), choices.stage])].filter(Boolean).sort();
    if (this.stage.length !== stages.length + 1) show(this.stage, option("", "All stages"), stages.map((own) => option(own)));
    this.stage.value = choices.stage ?? "";
    this.#drawRows();
  }

  #drawRows() {
    const { stage, step, task = "", sort = "" } = choices, { episodes, of } = this.run;
    const rows = episodes.filter((own) =>
      (!stage || own.stage === stage) && (!step || own.step === Number(step)) && own.task.toLowerCase().includes(task.toLowerCase()));
    const by = sort.replace("-", ""), sign = by === sort ? 1 : -1, key = (own) => own[by] ?? -1;
    rows.sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
    const heading = ([name, label]) => button([label, by === name && (sign > 0 ? " ↑" : " ↓")], () => {
      choose({ sort: sort === name ? `-${name}` : name });
      this.#drawRows();
    }, { "data-focus": name });
    const entry = (own) => fill(tableRow("td", [own.stage, own.step,
      html("a", { href: linkTo({ episode: own.id }), "data-focus": own.id }, own.task), own.trial, fixed(own.f1), own.stop]), { class: "entry" }, []);
    show(this.rows,
      html("table", {}, tableRow("th", Object.entries(LIST_COLUMNS).map(heading)), rows.slice(0, this.shown).map(entry)),
      html("p", { class: "faint" }, `${count(Math.min(this.shown, rows.length))} of ${plural(rows.length, "episode")} `,
        of > episodes.length && `saved from ${count(of)} `,
        rows.length > this.shown && button("More", () => { this.shown *= 2; this.#drawRows(); }, { "data-focus": "more" })));
  }
}
