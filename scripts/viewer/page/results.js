// Whether training worked: held-out scores with their intervals, paired gains, and the validation curve.

const interval = ({ mean, low, high }, format) =>
  [html("b", {}, format(mean)), low != null && faint(` [${format(low)}, ${format(high)}]`)];
const bounds = ({ mean, low, high }) => [low ?? mean, high ?? mean];

function verdict({ low, high }) {
  if (low == null) return { text: "no interval", tone: "unclear" };
  if (low > 0) return { text: "better, clear of zero", tone: "better" };
  return high < 0 ? { text: "worse, clear of zero", tone: "worse" } : { text: "not clear of zero", tone: "unclear" };
}

/** An estimate on an axis from `from` to `to`, with a line at zero. */
function whisker(estimate, [from, to], tone) {
  const at = (value) => `${4 + (92 * (value - from)) / (to - from || 1)}%`, [low, high] = bounds(estimate);
  return svg("svg", { class: ["whisker", tone], "aria-hidden": true },
    svg("line", { class: "zero", x1: at(0), x2: at(0), y1: 0, y2: "100%" }),
    svg("line", { x1: at(low), x2: at(high), y1: "50%", y2: "50%" }), svg("circle", { cx: at(estimate.mean), cy: "50%", r: 4 }));
}

/** Scores and then gains. Each of the two has one axis, which several runs share. */
function estimatesTable(scores, gains) {
  const axis = extent([0, ...gains.flatMap(({ gain }) => bounds(gain))]);
  return html("table", { class: "estimates" },
    tableRow("th", ["", "Item-F1 [95%]", "", ""]),
    scores.map(({ name, score, note }) =>
      fill(tableRow("td", [name, interval(score, fixed), whisker(score, [0, 1]), faint(note)]), { class: "score" }, [])),
    gains.length > 0 && tableRow("th", ["", "Gain, paired by task", "", ""]),
    gains.map(({ name, gain }) => {
      const { text, tone } = verdict(gain);
      const cells = [name, interval(gain, signed), whisker(gain, axis, tone), html("span", { class: tone }, text)];
      return fill(tableRow("td", cells), { class: "gain" }, []);
    }));
}

function subsetsTable(title, models) {
  const names = [...new Set(models.flatMap(({ subsets }) => Object.keys(subsets ?? {})))];
  return names.length > 1 && html("div", { class: "subsets" }, html("table", {},
    tableRow("th", [title, ...models.map(({ name }) => name)]),
    names.map((name) => tableRow("td", [name, ...models.map(({ subsets }) => {
      const own = subsets?.[name];
      return own && [interval(own.item_f1, fixed), faint(` of ${own.tasks}`)];
    })]))));
}

function heldOutCard(evaluations) {
  const reports = Object.entries(evaluations);
  if (!reports.length) return null;
  const within = (folder, name) => (reports.length > 1 ? `${folder.replace(/\/eval$/, "")}: ${name}` : name);
  const models = reports.flatMap(([folder, report]) =>
    Object.entries(report.models).map(([model, summary]) => ({ name: within(folder, model), model, summary, report })));
  const scores = models.map(({ name, summary }) => ({
    name, score: summary.item_f1,
    note: joined([`${count(summary.tokens)} tokens`, summary.outages && plural(summary.outages, "outage")]),
  }));
  const gains = reports.flatMap(([folder, report]) =>
    report.gains.map((own) => ({ name: within(folder, `${own.before} → ${own.after}`), gain: own.item_f1 })));
  const sizes = new Set(reports.map(([, own]) => `${plural(own.tasks, `${own.split} task`)}, N = ${own.trials}`));
  const differ = sizes.size > 1 || new Set(reports.map(([, own]) => own.fingerprint).filter(Boolean)).size > 1;
  const subsets = [["Gold rows", "by_size"], ["Kind", "by_kind"]].map(([title, key]) =>
    subsetsTable(title, models.map(({ name, model, report }) => ({ name, subsets: report[key][model] }))));
  return html("section", { class: "card", id: "held-out" }, html("h2", {}, "Held-out scores ", faint([...sizes].join("; "))),
    differ && notice("These runs were not scored on the same tasks."), estimatesTable(scores, gains),
    subsets.some(Boolean) && html("details", {}, html("summary", {}, "By table size and kind of task"), subsets),
    reports.map(([folder, { notes }]) => notes.map((note) => html("p", { class: "faint" }, within(folder, note)))));
}

/** The gain is the latest checkpoint's. The best one's would be flattered by having been chosen on these tasks. */
function validationCard(validation, wide) {
  const stages = Object.entries(validation);
  if (!stages.length) return null;
  const within = (stage, name) => (stages.length > 1 ? `${runOf(stage)}: ${name}` : name);
  const nameOf = ({ step }) => (step ? `step ${step}` : "start");
  const series = stages.map(([stage, points]) =>
    ({ label: runOf(stage), points: points.map((own) => ({ step: own.step, ...own.item_f1 })) }));
  const scores = stages.flatMap(([stage, points]) => [...new Set([points[0], points.at(-1)])].map((own) =>
    ({ name: within(stage, nameOf(own)), score: own.item_f1, note: own.tasks > 0 && plural(own.tasks, "task") })));
  const gains = stages.filter(([, points]) => points.length > 1).map(([stage, points]) =>
    ({ name: within(stage, `${nameOf(points[0])} → ${nameOf(points.at(-1))}`), gain: points.at(-1).gain }));
  return html("section", { class: ["card", wide && "wide"], id: "validation" }, html("h2", {}, "Validation ", faint("during GRPO")),
    chart("Item-F1 by step", series, { width: 560, height: 170, dots: true }), estimatesTable(scores, gains));
}

function resultsView({ evaluations, validation, curves }) {
  const heldOut = heldOutCard(evaluations), cards = [heldOut, validationCard(validation, !heldOut)];
  return [html("div", { class: "cards" }, cards),
    !heldOut && Object.keys(curves).length > 0 && html("p", { class: "faint" }, "Test scores appear here once rowcall eval has run.")];
}
