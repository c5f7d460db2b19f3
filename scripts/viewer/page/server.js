// The page's data: from the server, or from the report that it was saved in.

const saved = JSON.parse(document.getElementById("data").textContent);

async function get(route, query = {}) {
  const answer = saved
    ? Object.values(query).reduce((within, key) => within?.[key], saved[route]) ?? { error: "This report does not hold that." }
    : await (await fetch(`${route}?${new URLSearchParams(query)}`)).json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

async function getRun() {
  const run = await get("overview");
  const episodes = run.episodes.map(([id, stage, step, task, trial, f1, stop]) => ({ id, stage, step, task, trial, f1, stop }));
  return { ...run, episodes };
}
