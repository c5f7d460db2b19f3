// Training curves. The same stage of several runs shares its charts.

const CHARTS = {
  "Reward": { reward: "reward" },
  "Item-F1": { item_f1: "Item-F1" },
  "Searches an episode": { searches: "searches" },
  "Entropy": { entropy: "entropy" },
  "KL to the start": { kl: "KL" },
  "Gradient norm": { grad_norm: "norm" },
  "Log-prob gap": { "sampling/sampling_logp_difference/mean": "gap" },
  "Dropped": { outages: "outages", tied_groups: "tied groups", "sampling/masked_mean": "masked" },
  "Seconds": { "perf/rollout_wait_s": "episodes", "perf/update_s": "update", "perf/weight_sync_s": "sync" },
};

const runOf = (stage) => stage.split("/").slice(0, -1).join("/") || stage;

function curvesView(curves) {
  const byKind = Map.groupBy(Object.entries(curves), ([stage]) => stage.split("/").at(-1));
  return [...byKind].map(([kind, stages]) => {
    const keys = new Set(stages.flatMap(([, steps]) => Object.keys(steps[0])));
    const rewards = [...keys].filter((key) => key.startsWith("rewards/")).map((key) => [key, { [key]: key.slice(8) }]);
    const charts = keys.has("item_f1") ? [...Object.entries(CHARTS), ...rewards] : [["Loss", { loss: "loss" }]];
    // Between runs, colour has to stand for the run, so each metric gets a chart of its own.
    const apart = ([title, labels]) => Object.entries(labels).map(([key, label], _, all) =>
      [all.length > 1 ? `${title}: ${label}` : title, { [key]: label }]);
    const series = (labels) => stages.flatMap(([stage, steps]) => Object.entries(labels).map(([key, label]) => ({
      label: stages.length === 1 ? label : runOf(stage),
      points: steps.filter((own) => key in own).map((own) => ({ step: own.step, mean: own[key] })),
    })));
    return [html("h2", {}, `Training: ${stages.length === 1 ? stages[0][0] : kind}`),
      html("div", { class: "charts" }, (stages.length > 1 ? charts.flatMap(apart) : charts).map(([title, labels]) => chart(title, series(labels))))];
  });
}
