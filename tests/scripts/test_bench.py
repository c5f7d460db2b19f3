"""The speed benchmarks' arithmetic and peers. No test here depends on how long anything takes."""

import asyncio
import json

from helpers import rowcall

from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Page
from rowcall.scripts.bench.ceiling import bench_ceiling
from rowcall.scripts.bench.ceiling_worlds import world_of
from rowcall.scripts.bench.curves import Cost, Curve, Point
from rowcall.scripts.bench.rollout import Lockstep


def curve(*scores):
    return Curve("any", 0, "", [Point(10 * at, 1000 * at, score) for at, score in enumerate(scores)])


def test_a_score_is_reached_where_the_curve_first_crosses_it():
    assert curve(0.25, 0.125, 0.625, 0.25, 0.75).reaching(0.5) == Point(17.5, 1750, 0.5)
    assert curve(0.25, 0.375).reaching(0.5) is None


def test_a_median_of_runs_that_fell_short_is_only_a_bound():
    fast, short = curve(0.25, 0.75), curve(0.25, 0.25, 0.375)
    mostly_fast, mostly_short = Cost.of([fast, fast, short], 0.5), Cost.of([fast, short, short], 0.5)
    assert (mostly_fast.seconds.median, mostly_fast.median_is_known) == (5, True)
    assert (mostly_short.seconds.median, mostly_short.median_is_known) == (20, False)


def test_the_turn_synchronous_peer_runs_whole_batches_and_never_mixes_models_with_tools():
    async def run():
        lockstep, running, seen = Lockstep(), [], []

        async def job(phase, pauses):
            running.append(phase)
            await asyncio.sleep(0)
            seen.append(tuple(running))
            for _ in range(pauses):
                await asyncio.sleep(0)
            running.remove(phase)

        async def agent(pauses):
            for phase in ("model", "tools") * 2:
                await lockstep.in_turn(phase, lambda phase=phase: job(phase, pauses))

        conducting = asyncio.create_task(lockstep.conduct())
        await asyncio.gather(*map(agent, (1, 50, 200)))
        conducting.cancel()
        return seen

    assert asyncio.run(run()) == [(phase,) * 3 for phase in ("model", "tools") * 2 for _ in range(3)]


def test_both_trainers_race_from_the_same_start_and_a_finished_race_is_not_run_again(recipe, tmp_path):
    race = ["bench", "learn", "--config", recipe, "--planner", "--hasty", "--out", tmp_path, "--seeds", 1, "--json"]
    race += ["--marks", 1, "--patience", 1, "--gain", 0.01, "--own", "seed=0", "--stock", "grpo.pack_tokens=1500"]
    race += ["model.url=null", "eval.tasks=2", "grpo.groups_per_step=1", "concurrency=3", "grpo.temperature=1.6"]
    first = rowcall(*race, "--seconds", 1)
    assert first.returncode == 0, first.stderr[-3000:]
    own, stock = json.loads(first.stdout)["curves"]
    assert (own["side"], stock["side"], own["points"][0]) == ("rowcall", "stock", stock["points"][0])
    assert own["points"][1]["sampled_tokens"] > 0 < stock["points"][1]["sampled_tokens"]
    assert rowcall(*race, "--seconds", 1).stdout == first.stdout
    assert "holds a run with other settings" in rowcall(*race, "--seconds", 2).stderr


def test_the_ceiling_is_whole_where_keys_repeat_and_values_are_missing_and_falls_under_a_budget(tmp_path):
    rows = tuple((f"Show {n % 68}", str(1990 + n), "/" if n % 3 else f"Hall {n}") for n in range(70))
    task = Task("t", "test", 'List the shows. Write "/" if unknown.', ("Show",), Table(("Show", "Year", "Hall"), rows))
    data = Dataset.write(tmp_path, [task], [Page("unused", "The bench makes its own pages.")]).folder
    free, held = (bench_ceiling(data, None, own) for own in ((), ["agents.subagents=3"]))
    assert [free.worlds[world]["over 63"].item_f1 for world in ("row_pages", "list_pages")] == [1, 1] and free.ratio > 3
    assert [(own.item_f1 < 0.6, own.budgets_hit) for own in held.imperfect["row_pages"]] == [(True, ("subagents",))]
    assert world_of(task, "row_pages")[1].search("Show 2", 1)[0].page.text == "Year: 1992"


def test_one_side_cannot_be_tuned_more_than_the_other(tmp_path):
    refused = rowcall("bench", "learn", "--out", tmp_path, "--own", "seed=0", "--own", "seed=1", "--stock", "seed=0")
    assert (refused.returncode, "same tuning" in refused.stderr) == (2, True)
