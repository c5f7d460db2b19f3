import asyncio
import json

import pytest
import yaml
from helpers import Script, call, play_script, rowcall
from references import with_random_adapter

from rowcall.configs.errors import InputError
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.evaluation.blame import Cause, blame, unsupported_cells
from rowcall.rollout.evaluation.evaluate import candidate_folder, evaluate
from rowcall.rollout.gate.predictor import fit_folder
from rowcall.rollout.scoring.grading import Grader
from rowcall.rollout.scoring.submissions import score_responses
from rowcall.train.gain.collect import collect_gain


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_missed_cell_is_blamed_on_the_step_that_lost_it(towns):
    (town, colour, animal, tree, metal), lost = towns.split("train")[0].gold.rows[0], ("Lost", "a", "b", "c", "d")
    gold = Table(("Town", "Colour", "Animal", "Tree", "Mayor"), ((town, colour, animal, tree, "Ada"), lost))
    task = Task("t", "test", "?", ("Town",), gold)
    planner = [
        call("create_table", key=["Town"], columns=gold.columns) + call("find_rows", task="x"),
        call("fill_cells"),
    ]
    first = call("write_cells", cells={"Colour": colour, "Animal": animal, "Tree": metal})
    filler = [call("search", query=town), first, call("write_cells", cells={"Animal": "unicorn"})]

    def misses(planner):
        episode = play_script(
            towns, Script(planner=planner, finder=[call("add_rows", rows=[town])], filler=filler), task, hits=1
        )
        return episode, list(blame(episode, task, asyncio.run(Grader().match(task, episode.table()))))

    episode, found = misses(planner)
    assert [(miss.column, miss.written, miss.cause) for miss in found[:3]] == [
        ("Animal", "unicorn", Cause.OVERWRITTEN),
        ("Tree", metal, Cause.MISREAD),
        ("Mayor", None, Cause.PAGE),
    ]
    assert [(miss.row, miss.cause) for miss in found[3:]] == [(("Lost",), Cause.ROW)] * 5
    assert unsupported_cells(episode) == (2, 4)
    assert {miss.cause for miss in misses([planner[0].replace("Mayor", "King")])[1]} == {Cause.COLUMNS}


def test_an_evaluation_resumes_and_its_answers_score_the_same_from_their_file(configure, towns, tmp_path):
    settings = "eval.split=train", "eval.tasks=3", "eval.trials=2", "agents.subagents=3"  # too few to fill every row
    config, folder = configure(*settings), candidate_folder(tmp_path, "m")
    evaluate(config, {"m": config}, tmp_path)
    played = lines(folder / "episodes.jsonl")
    outage = played[2] | {"score": None, "outage": "down"}
    (folder / "episodes.jsonl").write_text("\n".join(map(json.dumps, [played[1], played[0], outage, played[3]]))[:-40])

    report = evaluate(config, {"m": config}, tmp_path)
    resumed, summary = lines(folder / "episodes.jsonl"), report.models["m"]
    assert [again["seconds"] == first["seconds"] for again, first in zip(resumed, played, strict=True)] == [
        True
    ] * 2 + [False] * 4
    assert (summary.episodes, summary.outages) == (6, 0)
    scored = asyncio.run(score_responses(towns.folder, folder / "responses.jsonl", None))
    assert scored["item_f1"] == pytest.approx(summary.item_f1.mean) and scored["max_n"] == pytest.approx(summary.max_n)
    assert 0 < summary.item_f1.mean < 1
    missed = sum(round(20 * (1 - episode["score"]["item_recall"])) for episode in resumed)
    assert sum(report.blame["m"].values()) == len(lines(folder / "blame.jsonl")) == missed

    with pytest.raises(InputError, match=r"made with sampling\.temperature=0\.7"):
        evaluate(config, {"m": configure(*settings, "sampling.temperature=0")}, tmp_path)


def test_an_evaluation_does_not_resume_with_an_adapter_that_has_been_trained_on(configure, qwen, tmp_path):
    config = configure(f"model.adapter={tmp_path / 'adapter'}", "eval.tasks=1")
    with_random_adapter(qwen, seed=0).save_pretrained(config.model.adapter)
    evaluate(config, {"m": config}, tmp_path)
    with_random_adapter(qwen, seed=1).save_pretrained(config.model.adapter)
    with pytest.raises(InputError, match=r"adapter_model\.safetensors has changed"):
        evaluate(config, {"m": config}, tmp_path)


def test_eval_compares_endpoints_that_yaml_files_name(tiny_settings, towns, tmp_path):
    (tmp_path / "all.yaml").write_text(yaml.safe_dump(tiny_settings))
    for name, max_tokens in (("long.yaml", 96), ("mute.yaml", 2)):
        (tmp_path / name).write_text(yaml.safe_dump({"model": tiny_settings["model"] | {"max_tokens": max_tokens}}))
    arguments = (
        "eval",
        "long.yaml",
        "mute.yaml",
        "eval.split=train",
        "eval.tasks=4",
        "--config",
        "all.yaml",
        "--out",
        "e",
    )
    report = json.loads(rowcall(*arguments, "--data", towns.folder, "--json", cwd=tmp_path).stdout)
    assert report["gains"][0]["item_f1"]["mean"] < 0 == report["models"]["mute.yaml"]["item_f1"]["mean"]
    assert "Pass --resume" in rowcall(*arguments, "--data", towns.folder, cwd=tmp_path).stderr
    renamed = rowcall(*arguments, "--data", towns.folder, "--resume", "--name", "A=1", "--name", "B", cwd=tmp_path)
    assert "Missed cells" in renamed.stdout and "episode/s" not in renamed.stderr
    assert [line[:6] for line in (tmp_path / "e" / "scores.md").read_text().splitlines()[2:]] == ["| A=1 ", "| B | "]


def test_gain_is_collected_fitted_reported_and_used_as_a_gate(configure, towns, tmp_path):
    config = configure("gain.tasks=5", "gain.states=4", "gain.repeats=2", "gain.hidden_state=true")
    folder = collect_gain(config, resume=False).out
    draws, inputs = lines(folder / "draws.jsonl"), lines(folder / "inputs.jsonl")
    assert [d["unit_id"] for d in draws] == [i["unit_id"] for i in inputs] and len({d["task_id"] for d in draws}) == 9
    for record in draws:
        think, search = (record["reported_resources"][arm] for arm in ("reuse", "new"))
        if not record["stratum"].startswith("finder"):  # its fillers still search
            assert [used["logical_searches"] for used in think] == [0, 0]
        if record["stratum"].startswith("planner"):
            assert {used["usage"]["total_tokens"] for used in think} == {0} and len(
                set(record["rewards"]["reuse"])
            ) == 1
        assert all(used["usage"]["total_tokens"] > 0 for used in search)
    with pytest.raises(InputError, match="Pass --resume"):
        collect_gain(config, resume=False)
    assert collect_gain(config, resume=True).outages == 0 and lines(folder / "draws.jsonl") == draws

    predictor = fit_folder(folder, hidden_state=True).read_text()
    flipped = [d | {"rewards": {"reuse": [1, 1], "new": [0, 0]}} if d["split"] == "test" else d for d in draws]
    (folder / "draws.jsonl").write_text("\n".join(map(json.dumps, flipped)))
    assert fit_folder(folder, hidden_state=True).read_text() == predictor  # test states teach it nothing
    (folder / "draws.jsonl").write_text("\n".join(map(json.dumps, draws)))
    assert all(forecast["inference_API_tokens"] > 0 for forecast in lines(folder / "predictions.jsonl"))
    assert "pending cells" in rowcall("gain", "report", folder).stdout and (folder / "report.png").is_file()

    def gated(price):
        own = configure(f"eval.gate={folder}", f"eval.token_price={price}", "eval.split=train", "eval.tasks=3")
        return evaluate(own, {"m": own}, tmp_path / str(price)).models

    dear = gated(1000)
    assert dear["m, gated"].searches < dear["m"].searches and "told" in dear["m, gated"].stops
    assert lines(candidate_folder(tmp_path / "1000", "m, gated") / "episodes.jsonl")[0]["agents"][0]["gate_tokens"] > 0
