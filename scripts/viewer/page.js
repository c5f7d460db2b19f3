"use strict";
// Text from pages and models only ever becomes text nodes.

const saved = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const ROWS = 100;
const CHARTS = {
  "Reward": { reward: "reward" },
  "Item-F1": { item_f1: "Item-F1", "validation/item_f1": "validation" },
  "Searches an episode": { searches: "searches" },
  "Log-prob gap": { "sampling/sampling_logp_difference/mean": "gap" },
  "Dropped": { outages: "outages", tied_groups: "tied groups", "sampling/masked_mean": "masked" },
  "Seconds": { "perf/rollout_wait_s": "episodes", "perf/update_s": "update", "perf/weight_sync_s": "sync" },
};
const listing = { sort: "source", sign: 1, source: "", text: "", shown: ROWS };
let run;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const show = (element, ...children) => element.replaceChildren(...html("div", {}, children).childNodes);
const fixed = (value) => (value == null ? "–" : value.toFixed(3));
const signed = (value) => (value == null ? "" : (value < 0 ? "" : "+") + value.toFixed(3));
const link = (...ids) => "#" + ids.map(encodeURIComponent).join("&");
const nameOf = (episode, id) => `${episode.agents[id].role} ${id || ""}`.trim();

async function get(route, id) {
  const answer = saved
    ? saved[id ? `${route}?id=${id}` : route] ?? { error: "This report does not hold that." }
    : await (await fetch(id ? `${route}?id=${encodeURIComponent(id)}` : route)).json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

function chart(title, names, steps) {
  const series = Object.entries(names)
    .map(([key, label]) => ({ label, points: steps.filter((s) => key in s).map((s) => [s.step, s[key]]) }))
    .filter((own) => own.points.length);
  if (!series.length) return null;
  const values = series.flatMap((own) => own.points.map((point) => point[1]));
  const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const last = steps.at(-1).step;
  const place = ([step, value]) => `${44 + (250 * (step - 1)) / (last - 1 || 1)},${92 - (84 * (value - low)) / (high - low || 1)}`;
  const level = (value, y) => [
    svg("line", { x1: 44, x2: 294, y1: y, y2: y }),
    svg("text", { x: 40, y: y + 3, "text-anchor": "end" }, String(Number(value.toPrecision(2)))),
  ];
  const legend = series.map((own, at) => html("span", { class: `series-${at}` }, ` ${own.label}`));
  return html("div", { class: "chart" },
    html("p", {}, title, series.length > 1 && html("small", {}, " ", legend)),
    svg("svg", { viewBox: "0 0 300 110" },
      level(low, 92), high > low && level(high, 8),
      svg("text", { x: 294, y: 106, "text-anchor": "end" }, `step ${last}`),
      series.map(({ points }, at) =>
        svg("polyline", { class: `series-${at}`, points: [points[0], ...points].map(place).join(" ") }))));
}

function drawCurves() {
  show(document.getElementById("curves"), Object.entries(run.curves).map(([stage, steps]) => {
    const rewards = Object.keys(steps[0] ?? {}).filter((key) => key.startsWith("rewards/"));
    const shown = { ...CHARTS, ...Object.fromEntries(rewards.map((key) => [key, { [key]: key.slice(8) }])) };
    const charts = Object.entries(steps.some((s) => "item_f1" in s) ? shown : { Loss: { loss: "loss" } });
    return [html("h2", {}, stage), html("div", { class: "charts" }, charts.map((own) => chart(...own, steps)))];
  }));
}

function drawList() {
  const { sort, sign, source, text, shown } = listing;
  const rows = run.episodes.filter((e) => e.source.startsWith(source) && e.task.toLowerCase().includes(text));
  const key = (episode) => episode[sort] ?? -1;
  rows.sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));
  const heading = (name, label) => html("th", {}, html("button", {
    onclick: () => { Object.assign(listing, { sort: name, sign: sort === name ? -sign : 1 }); drawList(); },
  }, label, sort === name && (sign > 0 ? " ↑" : " ↓")));
  show(document.getElementById("list"),
    html("table", {},
      html("tr", {}, Object.entries({ source: "From", task: "Task", trial: "Trial", f1: "Item-F1", stop: "Stopped" })
        .map((own) => heading(...own))),
      rows.slice(0, shown).map((e) => html("tr", { class: "entry" },
        [e.source, html("a", { href: link(e.id) }, e.task), e.trial, fixed(e.f1), e.stop].map((own) => html("td", {}, own))))),
    html("p", { class: "faint" }, `${Math.min(shown, rows.length)} of ${rows.length} episodes `,
      run.of > run.episodes.length && `saved from ${run.of} `,
      rows.length > shown && html("button", { onclick: () => { listing.shown *= 2; drawList(); } }, "More")));
}

function drawOverview() {
  const sources = new Set(run.episodes.map((episode) => episode.source.replace(/step-\d+$/, "")));
  const filter = (name) => (event) => {
    listing[name] = name === "text" ? event.target.value.toLowerCase() : event.target.value;
    drawList();
  };
  const source = html("select", { onchange: filter("source"), "aria-label": "Stage" },
    html("option", { value: "" }, "All stages"), [...sources].map((own) => html("option", { value: own }, own)));
  source.value = listing.source;
  show(main, html("div", { id: "curves" }), html("h2", {}, "Episodes"),
    html("div", { class: "controls" }, source, html("input", { oninput: filter("text"), value: listing.text, placeholder: "Task" })),
    html("div", { id: "list" }));
  drawCurves();
  drawList();
}

function turnView(turn) {
  return html("div", { class: "turn" },
    turn.forced && html("small", { class: "faint" }, "forced"),
    turn.thinking && html("pre", { class: "faint" }, turn.thinking),
    turn.content && html("pre", {}, turn.content),
    turn.calls.map((call) => html("pre", { class: "call" }, `${call.name} ${call.arguments}`)),
    turn.results.map((result) => html("pre", { class: result.error ? "error" : "faint" }, result.text)));
}

function agentView(episode, id, number) {
  const agent = episode.agents[number];
  const body = html("div", {}, html("pre", {}, agent.prompt), agent.turns.map(turnView));
  const showTokens = async () => {
    show(body, "Loading the tokenizer…");
    const runs = await get("tokens", id).then((all) => all[number], (error) => [["error", error.message]]);
    show(body, html("p", {}, ["read", "sampled", "trained"].map((kind) => [html("span", { class: kind }, kind), " "])),
      html("pre", { class: "tokens" }, runs.map(([kind, text]) => html("span", { class: kind }, text))));
  };
  const facts = [`stopped: ${agent.stop}`, agent.credit != null && `credit ${signed(agent.credit)}`,
    agent.advantage != null && `advantage ${signed(agent.advantage)}`, agent.turns[0]?.policy];
  return [html("h2", {}, nameOf(episode, number), " ", html("button", { onclick: showTokens }, "Tokens")),
    html("p", { class: "faint" }, facts.filter(Boolean).join(" · ")), body];
}

function cellView(episode, column, cell, row) {
  const fact = (name, value) => value && html("p", {}, html("span", { class: "faint" }, `${name} `), value);
  return [html("h2", {}, column), fact("Gold", cell.gold), fact("Blame", cell.blame), fact("Row dropped:", row.dropped),
    !cell.writes.length && html("p", {}, "Nothing was written."),
    cell.writes.map((write) => html("div", { class: "turn" },
      fact("Value", write.value),
      fact("Author", nameOf(episode, write.agent) + (write.turn == null ? "" : `, turn ${write.turn + 1}`)),
      fact("Credit", signed(episode.agents[write.agent].credit)),
      write.turn != null && fact("Source", write.source || "none: no page that it read shows this"),
      write.passage && html("pre", {}, write.passage)))];
}

function tableView(episode, time, inspect) {
  const { columns, rows, missing, gold } = episode.table;
  const standing = (cell) => cell.writes.filter((w, at) => w.time <= time && !(w.offer && at)).at(-1);
  const cellNode = (row) => (cell, at) => {
    const write = standing(cell);
    return html("td", {
      class: write?.right == null ? "" : write.right ? "right" : "wrong",
      onclick: (event) => inspect(event.target, cellView(episode, columns[at], cell, row)),
    }, write?.value ?? html("span", { class: "faint" }, "?"));
  };
  return [
    html("table", { class: "cells" }, html("tr", {}, columns.map((column) => html("th", {}, column))),
      rows.filter((row) => row.cells.some(standing))
        .map((row) => html("tr", { class: row.dropped ? "dropped" : "" }, row.cells.map(cellNode(row))))),
    missing.length > 0 && html("details", {}, html("summary", { class: "faint" }, `${missing.length} gold rows never found`),
      html("table", {}, [gold, ...missing].map((row, at) => html("tr", {}, row.map((own) => html(at ? "td" : "th", {}, own)))))),
  ];
}

function timelineView(episode, id, time, end, inspect) {
  const kind = (turn) =>
    turn.results.some((result) => result.error) ? "failed"
    : !turn.calls.length ? "ends"
    : turn.calls.some((call) => ["add_rows", "write_cells", "answer"].includes(call.name)) ? "writes" : "";
  const bar = (turn) => html("div", {
    class: `bar ${kind(turn)} ${turn.replied > time ? "later" : ""}`,
    title: turn.calls.map((call) => call.name).join(", "),
    style: `left: ${(100 * (turn.began - 1)) / end}%; width: ${(100 * (turn.replied - turn.began + 1)) / end}%`,
  });
  return episode.agents.map((agent, number) =>
    html("div", { class: "lane", onclick: (event) => inspect(event.currentTarget, agentView(episode, id, number)) },
      html("span", {}, nameOf(episode, number), " ", html("span", { class: "faint" }, agent.job)),
      html("div", { class: "track" }, agent.turns.map(bar)),
      html("span", { class: "faint", title: "credit" }, signed(agent.credit))));
}

function forkView(episode, fork) {
  const arm = (move, label) => html("div", {}, fork.continuations.filter((own) => own.move === move).map((own) =>
    html("div", { class: "continuation" }, html("h2", {}, `${label} ${fixed(own.value)}`), own.turns.map(turnView))));
  const delta = fork.delta == null ? "every take made the same move" : `Δ ${signed(fork.delta)} in ${fork.measure}`;
  return html("details", { class: "fork" }, html("summary", {}, `${nameOf(episode, fork.agent)}, turn ${fork.turn + 1}: ${delta}`),
    html("div", { class: "side-by-side" }, arm("stop", "THINK"), arm("search", "SEARCH")));
}

function episodeView(episode, id) {
  const [table, timeline, inspector] = ["scroll", "scroll", "inspector"].map((name) => html("div", { class: name }));
  const times = episode.agents.flatMap((agent) => agent.turns.map((turn) => turn.replied)).sort((a, b) => a - b);
  const counter = html("span", { class: "faint" });
  const root = html("section", { class: "episode" });
  const inspect = (chosen, content) => {
    root.querySelector(".chosen")?.classList.remove("chosen");
    chosen.closest("td, .lane").classList.add("chosen");
    show(inspector, content);
  };
  const draw = (turns) => {
    show(table, tableView(episode, times[turns - 1] ?? 0, inspect));
    show(timeline, timelineView(episode, id, times[turns - 1] ?? 0, times.at(-1), inspect));
    show(counter, `turn ${turns} of ${times.length}`);
  };
  draw(times.length);
  show(inspector, agentView(episode, id, 0));
  const slider = html("input", {
    type: "range", max: times.length, value: times.length, "aria-label": "Turn", oninput: (event) => draw(+event.target.value),
  });
  const legend = html("small", {}, ["reads or sends", "writes", "ends"].map((label, at) =>
    html("span", { class: `series-${at}` }, ` ■ ${label}`)));
  const facts = [run.episodes.find((own) => own.id === id)?.source, episode.outage && `outage: ${episode.outage}`,
    episode.score && `Item-F1 ${fixed(episode.score.item_f1)}`, `${episode.tokens} tokens`, `${episode.searches} searches`];
  return fill(root, {}, [
    html("p", { class: "facts" }, facts.filter(Boolean).join(" · ")),
    episode.accepted.length > 0 && html("p", {}, `Answered: ${episode.answer} · Gold: ${episode.accepted.join(" / ")}`),
    html("div", { class: "panes" },
      html("div", {}, html("div", { class: "controls" }, slider, counter), table, html("h2", {}, "Agents ", legend), timeline,
        episode.forks.length > 0 && html("h2", {}, "Forks"), episode.forks.map((fork) => forkView(episode, fork))),
      inspector),
  ]);
}

async function drawEpisodes(ids) {
  const episodes = await Promise.all(ids.map((id) => get("episode", id)));
  const others = run.episodes.filter((own) => own.task === episodes[0].task && own.id !== ids[0]);
  const compare = html("select", {
    "aria-label": "Compare", onchange: (event) => (location.hash = link(...[ids[0], event.target.value].filter(Boolean))),
  }, html("option", { value: "" }, "Compare with…"),
    others.map((own) => html("option", { value: own.id }, `${own.source}, trial ${own.trial}: ${fixed(own.f1)}`)));
  compare.value = ids[1] ?? "";
  show(main, html("h1", {}, episodes[0].question), others.length > 0 && html("div", { class: "controls" }, compare),
    html("div", { class: "side-by-side" }, episodes.map((episode, at) => episodeView(episode, ids[at]))));
  scrollTo(0, 0);
}

async function load() {
  const overview = await get("overview");
  const episodes = overview.episodes.map(([id, source, task, trial, f1, stop]) => ({ id, source, task, trial, f1, stop }));
  const size = (own) => own.episodes.length + Object.values(own.curves).flat().length;
  const changed = !run || size(run) !== size(overview);
  run = { ...overview, episodes };
  show(document.getElementById("name"), run.name);
  show(document.getElementById("status"), saved ? "saved report" : "live");
  return changed;
}

async function route() {
  try {
    if (!run) await load();
    if (location.hash.length > 1) await drawEpisodes(location.hash.slice(1).split("&").map(decodeURIComponent));
    else drawOverview();
  } catch (error) {
    show(main, html("p", { class: "error" }, error.message));
  }
}

async function follow() {
  try {
    if ((await load()) && document.getElementById("list")) {
      drawCurves();
      drawList();
    }
  } catch {
    show(document.getElementById("status"), "the server has stopped");
  }
  setTimeout(follow, 3000);
}

addEventListener("hashchange", route);
route().then(() => saved || setTimeout(follow, 3000));
