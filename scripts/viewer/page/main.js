// Which view the address names, and following a run as it goes on. All the scripts of this folder form one module,
// in which this one comes last.

const FOLLOW_MS = 2000;
const main = document.querySelector("main");
let run, redraw, visits = 0, overviewScroll = 0;

function showOverview() {
  const [problems, results, curves, list] = [html("div"), html("div"), html("div"), new EpisodeList()];
  const opened = () => [...results.querySelectorAll("details")];
  redraw = () => {
    const wasOpen = opened().some((own) => own.open);
    show(problems, run.problems.map(notice));
    show(results, resultsView(run));
    opened().forEach((own) => (own.open = wasOpen));
    show(curves, curvesView(run.curves));
    list.draw(run);
  };
  show(main, html("div", { class: "overview" }, problems, results, curves, list.element));
  redraw();
  scrollTo(0, overviewScroll);
}

async function loadEpisode(id) {
  const episode = await get("episode", { id }), entry = run.episodes.find((own) => own.id === id);
  return { ...episode, id, label: entry ? labelOf(entry) : id, runs: {} };
}

async function loadRun() {
  run = await getRun();
  document.title = `${run.name} · Rowcall`;
  show(document.getElementById("name"), run.name);
}

const showStatus = (text) =>
  show(document.getElementById("status"), text ?? (saved ? "saved report" : run.running ? "live" : "not running"));

async function route() {
  const visit = ++visits;
  if (redraw) overviewScroll = scrollY;
  redraw = null;
  readAddress();
  document.getElementById("home").href = choices.episode ? linkTo({}) : "#";
  try {
    if (!run) await loadRun();
    showStatus();
    if (!choices.episode) return showOverview();
    show(main, html("p", { class: "faint" }, "Loading…"));
    const episodes = await Promise.all([choices.episode, choices.versus].filter(Boolean).map(loadEpisode));
    if (visit !== visits) return;
    const view = new EpisodeView(run, episodes);
    show(main, view.element);
    view.start();
  } catch (error) {
    if (visit === visits) show(main, html("p", { class: "error" }, error.message));
  }
}

async function follow() {
  try {
    if ((await get("version")) !== run?.version) {
      await loadRun();
      redraw?.();
    }
    showStatus();
  } catch (error) {
    showStatus(error instanceof TypeError ? "the server has stopped" : error.message);
  }
  setTimeout(follow, FOLLOW_MS);
}

addEventListener("hashchange", route);
route().then(() => saved || setTimeout(follow, FOLLOW_MS));
