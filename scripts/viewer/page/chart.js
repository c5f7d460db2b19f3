// A line chart over steps, which shows its values under the pointer and by the arrow keys.

const PLOT = { left: 44, right: 10, top: 8, bottom: 20 };

/** About `wanted` round numbers that span a range. */
function ticks(low, high, wanted) {
  if (high === low) [low, high] = [Math.min(0, low), Math.max(0, high) || 1];
  const rough = (high - low) / wanted, power = 10 ** Math.floor(Math.log10(rough));
  const size = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / size + 1e-9);
  return Array.from({ length: Math.ceil(high / size - 1e-9) - first + 1 }, (_, at) => Number(((first + at) * size).toPrecision(12)));
}

/** Each series has a `label` and `points`, and each point a `step`, a `mean` and perhaps a `low` and a `high`. */
function chart(title, series, { width = 320, height = 130, dots = false } = {}) {
  series = series.filter((own) => own.points.length);
  if (!series.length) return null;
  const points = series.flatMap((own) => own.points);
  const steps = [...new Set(points.map((point) => point.step))].sort((a, b) => a - b);
  const levels = ticks(...extent(points.flatMap((point) => [point.low ?? point.mean, point.high ?? point.mean])), 3);
  const span = width - PLOT.left - PLOT.right, floor = height - PLOT.bottom;
  const x = (step) => PLOT.left + (span * (step - steps[0])) / (steps.at(-1) - steps[0] || 1);
  const y = (value) => floor - ((floor - PLOT.top) * (value - levels[0])) / (levels.at(-1) - levels[0]);
  const path = (own, key) => own.map((point) => `${x(point.step)},${y(point[key] ?? point.mean)}`).join(" ");

  const cursor = svg("line", { class: "cursor", y1: PLOT.top, y2: floor, visibility: "hidden" });
  const readout = html("div", { class: "readout", role: "status" });
  let pointed = steps.length - 1;
  const point = (at) => {
    const step = steps[(pointed = clamp(at, 0, steps.length - 1))];
    fill(cursor, { x1: x(step), x2: x(step), visibility: "visible" }, []);
    readout.classList.toggle("left", x(step) > width / 2);
    show(readout, html("b", {}, `step ${step}`), series.map(({ label, points }, number) => {
      const own = points.find((other) => other.step === step);
      const range = own?.low != null && faint(` [${brief(own.low)}, ${brief(own.high)}]`);
      return own && html("div", {}, swatch(number), `${label} ${brief(own.mean)}`, range);
    }));
  };
  const onpointermove = (event) => {
    const box = event.currentTarget.getBoundingClientRect(), at = ((event.clientX - box.left) * width) / box.width;
    point(steps.reduce((best, step, own) => (Math.abs(x(step) - at) < Math.abs(x(steps[best]) - at) ? own : best), 0));
  };
  const leave = () => { cursor.setAttribute("visibility", "hidden"); show(readout); };

  const marks = ticks(steps[0], steps.at(-1), 4).filter((step) => Number.isInteger(step) && step >= steps[0] && step <= steps.at(-1));
  const drawing = svg("svg", {
    viewBox: `0 0 ${width} ${height}`, tabindex: 0, "aria-label": `${title} by step`, "data-focus": title + series[0].label,
    onpointermove, onpointerleave: leave, onfocus: () => point(pointed), onblur: leave,
    onkeydown: onArrows((far, near) => point(pointed + far + near)),
  },
  levels.map((level) => [
    svg("line", { x1: PLOT.left, x2: width - PLOT.right, y1: y(level), y2: y(level) }),
    svg("text", { x: PLOT.left - 5, y: y(level) + 3, "text-anchor": "end" }, String(level)),
  ]),
  marks.map((step) => svg("text", { x: x(step), y: height - 5, "text-anchor": "middle" }, String(step))),
  series.map(({ points }, number) => svg("g", { class: colour(number) },
    points.some((own) => own.low != null) && svg("polygon", { points: `${path(points, "high")} ${path(points.toReversed(), "low")}` }),
    svg("polyline", { points: path(points, "mean") }),
    (dots || points.length === 1) && points.map((own) => [
      svg("circle", { cx: x(own.step), cy: y(own.mean), r: 3 }),
      svg("polyline", { class: "range", points: `${path([own], "low")} ${path([own], "high")}` }),
    ]))),
  cursor);
  const legend = series.length > 1 && series.map(({ label }, number) => html("small", {}, swatch(number), label));
  return html("figure", { class: "chart" }, html("figcaption", {}, html("span", {}, title), legend), drawing, readout);
}

const colour = (number) => `series-${number % 6}`;
const swatch = (number) => html("span", { class: colour(number) }, "■ ");
