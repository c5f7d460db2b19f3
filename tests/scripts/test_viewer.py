"""The viewer, in headless Chromium."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from threading import Thread
from urllib.parse import urlencode, urlsplit

import pytest
from aiohttp.test_utils import TestServer
from games import TASK
from made_up import HOSTILE, config_of, evaluated, filled, listing, store
from playwright.sync_api import expect, sync_playwright
from steps import GAME, TIED, play_step, trained_runs

from rowcall.models.chat import load_chat_format
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Move, Stop
from rowcall.rollout.fork import State
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import to_line, write_jsonl
from rowcall.scripts.viewer import saved
from rowcall.scripts.viewer.index import Index
from rowcall.scripts.viewer.site import Site
from rowcall.train.gain.forks import forks_of
from rowcall.train.rl.orchestrator import store_step
from rowcall.train.samples import to_sample
from rowcall.train.validation import Result

LAPTOP = {"width": 1366, "height": 700}
TASKS = [listing(f"t{at}", 4) for at in range(5)] + [listing(f'"score":null {HOSTILE}', 6)]
SLIPS = {(0, 1), (2, 3)}
SFT, GRPO = "eval/sft:t0:0", "eval/grpo:t0:0"


@pytest.fixture(scope="module")
def browser():
    """One tab, since opening another for each test would take most of the time."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("install Chromium to test the viewer")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        yield chromium.new_page(viewport=LAPTOP)


@contextmanager
def served(*runs):
    (thread := Thread(target=(loop := asyncio.new_event_loop()).run_forever, daemon=True)).start()
    server = TestServer(Site(*runs).app(), host="127.0.0.1")
    asyncio.run_coroutine_threadsafe(server.start_server(), loop).result()
    try:
        yield str(server.make_url("/"))
    finally:
        asyncio.run_coroutine_threadsafe(server.close(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@contextmanager
def watched(page, address, **choices):
    """Whatever a test does, no text may run as a script, load anything or raise an error."""
    problems = []
    page.on("pageerror", failed := lambda error: problems.append(error))
    page.on("request", asked := lambda request: request.url.startswith(address) or problems.append(request.url))
    try:
        page.goto(f"{address}#{urlencode(choices)}")
        yield page
        assert (page.evaluate("window.ran"), page.locator("img").count(), problems) == (None, 0, [])
    finally:
        page.remove_listener("pageerror", failed)
        page.remove_listener("request", asked)
        page.goto("about:blank")
        page.set_viewport_size(LAPTOP)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """As `launch` leaves a run. SFT beats the base model on every task, and GRPO beats SFT on only half of them."""
    folder = tmp_path_factory.mktemp("viewed")
    config = config_of(Dataset.write(folder / "data", TASKS, []), folder / "run")
    stage, before = config.out / "grpo", [filled(task, wrong=SLIPS) for task in TASKS]
    after = [filled(task, wrong=SLIPS | {(1, 1)} if at % 2 else {(0, 1)}) for at, task in enumerate(TASKS)]
    evaluated(config, config.out / "eval", {HOSTILE: [filled(t, rows=2) for t in TASKS], "sft": before, "grpo": after})
    run_folder.describe_stage(stage, config)
    for step in range(1, 13):
        episodes = [filled(TASKS[step % 6], wrong=SLIPS), filled(TASKS[step % 6], trial=1)]
        episodes[0].agents[1].stop = Stop.TURNS if step == 5 else Stop.DONE
        write_jsonl(stage / "episodes" / f"step-{step:06}.jsonl", episodes)
    write_jsonl(stage / run_folder.METRICS, [{"step": n, "item_f1": 0.5, "reward": n / 100} for n in range(1, 13)])
    store(stage / "validation" / "start", config, before)
    store(stage / "validation" / "checkpoint-12", config, [filled(task) for task in TASKS])
    write_jsonl(stage / "validation.jsonl", [Result("start", 0.941, 0.941), Result("checkpoint-12", 1.0, 1.0)])
    return config.out


@pytest.fixture
def run(finished, tmp_path):
    """A copy that may be changed, with its data."""
    shutil.copytree(finished.parent, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.rglob(run_folder.CONFIG):
        file.write_text(file.read_text().replace(str(finished.parent), str(tmp_path)))
    return tmp_path / "run"


@pytest.fixture(scope="module")
def url(finished):
    with served(finished) as address:
        yield address


@pytest.fixture(scope="module", params=["served", "saved"])
def address(request, finished, url, tmp_path_factory):
    if request.param == "served":
        return url
    Site(finished).save(report := tmp_path_factory.mktemp("saved") / "report.html")
    return report.as_uri()


def column(page, number):
    return page.locator(f".entry td:nth-child({number})")


def test_the_first_screen_says_how_each_stage_scored_and_which_gains_are_clear(browser, address, finished):
    report = json.loads((finished / "eval" / run_folder.REPORT).read_text())
    scores = ["{mean:.3f} [{low:.3f}, {high:.3f}]".format(**own["item_f1"]) for own in report["models"].values()]
    with watched(browser, address) as page:
        expect(page.locator("#held-out .score td:first-child")).to_have_text([HOSTILE, "sft", "grpo"])
        expect(page.locator("#held-out .score td:nth-child(2)")).to_have_text(scores)
        verdicts = ["better, clear of zero"] * 2 + ["not clear of zero"]
        expect(page.locator("#held-out .gain td:last-child")).to_have_text(verdicts)
        expect(page.locator("#validation circle[r='3']")).to_have_count(2)
        expect(page.locator("#validation .gain")).to_have_text(re.compile(r"start → step 12\+0.059 \[.*better"))
        for card in page.locator(".card").all():
            expect(card).to_be_in_viewport(ratio=1)


def test_a_cell_shows_its_gold_blame_author_credit_and_source(browser, address):
    with watched(browser, address, episode=SFT) as page:
        expect(page.locator("h1")).to_contain_text(HOSTILE)
        expect(page.locator(".cell .right")).to_have_count(30)
        page.locator(".cell .wrong").first.click()
        for text in ("Gold the 0a", "Blame page misread", "Author finder 1, turn 2", "Credit +", "item 0 | the 0a"):
            expect(page.locator(".inspector")).to_contain_text(text)


def test_a_saved_report_keeps_held_out_episodes_and_the_last_step(browser, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "EPISODES", 12)
    Site(finished).save(tmp_path / "report.html")
    with watched(browser, (tmp_path / "report.html").as_uri()) as page:
        expect(page.locator("#list")).to_contain_text("12 of 12 episodes saved from 54")
        kept = set(zip(column(page, 1).all_inner_texts(), column(page, 2).all_inner_texts(), strict=True))
        assert kept >= {("grpo", "12"), ("eval/sft", ""), ("eval/grpo", ""), (f"eval/{HOSTILE}", "")}


def test_curves_show_their_values_under_the_pointer_and_by_keyboard(browser, url):
    with watched(browser, url) as page:
        (chart := page.get_by_label("Reward by step")).hover(position={"x": 45, "y": 50})
        expect(page.locator(".readout:visible")).to_have_text("step 1■ reward 0.01")
        chart.press("ArrowRight")
        expect(page.locator(".readout:visible")).to_have_text("step 2■ reward 0.02")


def test_the_list_is_newest_first_and_its_filters_are_exact_and_outlast_a_reload(browser, url):
    with watched(browser, url) as page:
        page.get_by_label("Stage").select_option("grpo")  # and not grpo/validation
        expect(column(page, 2)).to_have_text([str(step) for step in range(12, 0, -1) for _ in "ab"])
        for _ in ("up", "down"):
            page.get_by_role("button", name="Stopped").click()
        expect(column(page, 6)).to_have_text(["turns", *["done"] * 23])
        page.get_by_label("Step", exact=True).fill("1")
        page.get_by_role("button", name="Item-F1").click()
        expect(page).to_have_url(re.compile("sort=f1"))
        page.reload()
        expect(column(page, 5)).to_have_text(["0.938", "1.000"])
        page.locator(".entry a").first.click()
        expect(page.locator(".facts")).to_contain_text("grpo, step 1, trial 0")
        page.get_by_role("link", name="Rowcall").click()
        expect(column(page, 2)).to_have_text(["1", "1"])


def test_moving_the_slider_back_hides_all_that_came_later(demonstrations, browser, towns, tmp_path):
    store(tmp_path, config_of(towns, tmp_path), [episode := demonstrations[0]])
    with served(tmp_path) as url, watched(browser, url, episode=f"{tmp_path.name}:{episode.task_id}:0") as page:
        inspector, slider = page.locator(".inspector"), page.get_by_label("Turn")
        expect(page.locator(".lane")).to_have_count(6)
        results = inspector.locator(".turn").first.locator(".result")
        expect(results).to_have_count(2)
        slider.fill("3")  # the finder has added its rows, and has yet to report
        for parts, count in ((".cell .right", 4), (".lane", 2), (".bar", 3), (".inspector .turn", 1), (".missed", 0)):
            expect(page.locator(parts)).to_have_count(count)
        expect(results).to_have_count(0)
        page.locator("#cell-0-1").click()
        expect(inspector).to_contain_text("Nothing was written")
        slider.press("End")
        expect(inspector).to_contain_text("Author filler 2")


def test_a_link_keeps_the_turn_cell_agent_and_filter_and_outlasts_a_resume(browser, run):
    with served(run) as url, watched(browser, url, episode=SFT) as page:
        page.get_by_label("Turn").fill("4")
        page.get_by_role("button", name="1 wrong").click()
        page.locator(".cell .wrong").click()
        expect(page).to_have_url(re.compile("cell="))
        file = run / "eval" / "sft" / run_folder.EPISODES
        file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
        page.reload()
        expect(page.locator("h1")).to_contain_text("List t0.")
        expect(page.locator(".counter")).to_have_text("turn 4 of 5")
        expect(page.locator(".cell")).to_have_count(8)
        expect(page.locator(".cell.chosen")).to_have_text("slip")
        page.get_by_role("button", name="finder 1, turn 2").click()
        expect(page).to_have_url(re.compile("agent=1"))
        page.reload()
        expect(page.locator(".inspector h2")).to_contain_text("finder 1")


def test_cells_agents_and_turns_can_be_reached_by_keyboard(browser, url):
    with watched(browser, url, episode=SFT) as page:
        page.get_by_label("Find").focus()
        for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowRight"):
            page.keyboard.press(key)
        expect(page.locator(".inspector h2")).to_have_text("item 2 · Fact C")
        for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowLeft", "ArrowLeft"):
            page.keyboard.press(key)
        expect(page.locator(".inspector h2")).to_contain_text("finder 1")
        expect(page.locator(".counter")).to_have_text("turn 2 of 5")


def test_a_comparison_is_on_screen_and_marks_what_differs(browser, url):
    with watched(browser, url, episode=GRPO) as page:
        page.get_by_label("Compare").select_option(SFT)
        expect(page.locator(".differs .value")).to_have_text(["the 2c of all", "slip"])
        expect(page.locator(".differs")).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="1 different").click()
        expect(page.locator(".cell")).to_have_count(8)
        page.get_by_label("Compare").select_option(f"eval/{HOSTILE}:t0:0")  # which found two rows of the four
        page.locator(".differs").last.click()
        expect(page.locator(".inspector")).to_contain_text("Blame row never found")


def test_a_table_of_1500_rows_keeps_its_header_and_key_and_can_show_only_what_is_wrong(browser, tmp_path):
    dataset = Dataset.write(tmp_path / "data", [task := listing("big", 1500)], [])
    episode = filled(task, finders=100, wrong={(700, 7), (1400, 2)}, rows=1499)
    store(tmp_path / "run", config_of(dataset, tmp_path), [episode])
    browser.set_viewport_size(LAPTOP | {"width": 1024})  # too narrow for all the columns
    with served(tmp_path / "run") as url, watched(browser, url, episode="run:big:0", cell="1400.7") as page:
        for part in (".cell.chosen", "#cell-1400-0", "[role=columnheader]:first-child", ".lane:first-child"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.9)
        assert page.get_by_label("Table").evaluate("table => table.scrollLeft") > 0
        assert page.locator(".cell, .lane").count() < 400
        page.get_by_role("button", name="10 wrong").click()
        expect(page.locator(".cell:first-child")).to_have_text(["item 700", "item 1400", "item 1499"])
        page.get_by_label("Find").fill("ITEM 7")
        expect(page.locator(".cell:first-child")).to_have_text(["item 700"])
        page.get_by_label("Agents").focus()
        for key in ("Enter", "End"):
            page.keyboard.press(key)
        expect(page.locator("#agent-100.chosen")).to_be_in_viewport()


@pytest.mark.parametrize("fingerprinted", [True, False])
def test_cells_are_never_coloured_against_gold_that_has_changed(browser, run, fingerprinted):
    if not fingerprinted:
        write_jsonl(run / "eval" / "sft" / run_folder.EPISODES, [replace(filled(TASKS[0], wrong=SLIPS), gold="")])
    with served(run) as url, watched(browser, url, episode=SFT) as page:
        expect(page.locator(".cell .wrong")).to_have_count(2)
        tasks = run.parent / "data" / "tasks.jsonl"
        tasks.write_text(tasks.read_text().replace("the 0a of all" if fingerprinted else "the 1a of all", "new"))
        page.reload()
        expect(page.locator(".notice")).to_contain_text("has changed")
        expect(page.locator(".cell")).to_have_count(32)
        expect(page.locator(".right, .wrong")).to_have_count(0)


def test_the_page_follows_a_run_and_its_new_stages_until_it_ends(browser, run):
    with served(run) as url, watched(browser, url) as page:
        expect(page.locator("#status")).to_have_text("not running")
        with run_folder.locked(run / "rollout"):
            line = to_line(filled(TASKS[0]))
            (run / "rollout" / run_folder.EPISODES).write_bytes(line + line[:100])
            expect(page.locator("#status")).to_have_text("live")
            page.get_by_label("Stage").select_option("rollout")
            expect(page.locator(".entry")).to_have_count(1)
            with (run / "rollout" / run_folder.EPISODES).open("ab") as file:
                file.write(line[100:].replace(b'"item_f1":1.0', b'"item_f1":0.5'))  # a retry
        expect(page.locator("#status")).to_have_text("not running")
        expect(column(page, 5)).to_have_text(["0.500"])
        expect(page.locator(".notice")).to_have_count(0)


def test_damaged_lines_are_named_and_the_rest_still_opens(browser, run):
    file = run / "eval" / "sft" / run_folder.EPISODES
    whole, cut, inside, *rest = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join([b"\xff\x00\n", cut[:-30] + b"\n", inside.replace(b'"role"', b"role"), whole, *rest]))
    for other in (run / "grpo" / run_folder.METRICS, run / "grpo" / "validation.jsonl"):
        other.write_text('{"step\n[]\n' + other.read_text())
    with served(run) as url, watched(browser, url, stage="eval/sft") as page:
        expect(page.locator(".notice")).to_have_text("eval/sft/episodes.jsonl, line 1, 2: damaged, and left out.")
        expect(page.locator(".chart")).to_have_count(3)
        page.get_by_role("link", name=json.loads(inside)["task_id"]).click()
        expect(page.locator(".error")).to_contain_text("episodes.jsonl, line 3")
        page.go_back()
        page.get_by_role("link", name=json.loads(whole)["task_id"]).click()
        expect(page.locator(".cell .wrong")).to_have_count(2)
    Site(run).save(run / "report.html")


def test_several_runs_share_the_table_of_scores_and_the_curves(browser, run):
    with served(run, shutil.copytree(run, run.with_name("seed 2"))) as url, watched(browser, url) as page:
        expect(page.locator("#held-out .score td:first-child")).to_contain_text(["run: grpo", "seed 2: grpo"])
        page.get_by_label("Reward by step").focus()
        expect(page.locator(".readout:visible")).to_have_text("step 12■ run 0.12■ seed 2 0.12")


@pytest.fixture(scope="module")
def steps(tmp_path_factory, random_qwen):
    """A GRPO stage with a step of each kind, what its trainer was given, and a step that it never took."""
    folder, chat = tmp_path_factory.mktemp("steps"), load_chat_format(random_qwen, False)
    config = config_of(Dataset.write(folder / "data", [TASK], []), folder, model=random_qwen)
    run_folder.describe_stage(stage := folder / "grpo", config)
    dispatching = {"groups_per_step": 0, "dispatch_groups": 4, "dispatch_tasks": 1}
    kinds = [
        (GAME, {"fork_share": 0.5}),
        (TIED, {"fork_share": 1}),
        (GAME, dispatching),
        (TIED, {"kl": 0.1}),
        *[(TIED | {"A": GAME["A"]}, {})] * 2,
    ]
    made = [play_step(game, chat, **grpo) for game, grpo in kinds]
    for number, (_, played) in enumerate(made, start=1):
        store_step(stage, number, played)
    write_jsonl(stage / run_folder.METRICS, [{"step": number} for number in range(1, len(made))])
    with served(stage) as address:
        yield address, made, chat


def test_the_tokens_that_are_marked_as_trained_are_those_that_were_forwarded(browser, steps):
    (url, made, chat), outcomes = steps, set()
    with watched(browser, url) as page:
        for number in (1, 5):
            step, [played] = made[number - 1]
            forwarded = [(sample.ids.tolist(), sample.trained.tolist()) for sample in step.samples]
            for agent in (rewarded := played.episodes[0]).episode.agents:
                forked = {turn.state.turn for turn in rewarded.forked if turn.state.agent == agent.id}
                parts = filter(None, [set(range(len(agent.turns))) - forked, *({turn} for turn in forked)])
                samples = (to_sample(agent, part) for part in parts)
                own = (sample for sample in samples if (sample.ids.tolist(), sample.trained.tolist()) in forwarded)
                texts = [chat.tokenizer.decode(list(run)) for sample in own for run in trained_runs(sample)]
                page.goto(f"{url}#episode=grpo:{number}:t:0&agent={agent.id}&tokens=1")
                page.locator(f"#agent-{agent.id}.chosen").wait_for()
                expect(page.locator(".tokens .read")).to_have_count(len(agent.turns))
                assert sorted(page.locator(".tokens .trained").all_text_contents()) == sorted(texts)
                outcomes.add(bool(texts))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("step", "agent", "mark"),
    [
        pytest.param(2, 2, r"not trained on · advantage \+0.000 · weight 0.25", id="the forks of a tied group"),
        pytest.param(5, 0, r"not trained on: its copies cancel · advantage .0.\d*[1-9]", id="copies"),
        pytest.param(4, 2, r"trained on by the KL term only · advantage \+0.000 · 4 copies", id="kl"),
        pytest.param(6, 2, "not trained on: the step was not taken", id="ahead of the trainer"),
    ],
)
def test_a_turn_says_why_it_was_not_trained_on(browser, steps, step, agent, mark):
    with watched(browser, steps[0], episode=f"grpo:{step}:t:0", agent=agent) as page:
        expect(page.locator(".inspector > .turn .mark").filter(has_text=re.compile(f"^{mark}")).first).to_be_visible()
        page.get_by_role("button", name="Tokens").click()
        expect(page.locator(".tokens .read").first).to_be_visible()
        expect(page.locator(".tokens .trained")).to_have_count(2 if "KL" in mark else 0)


def test_a_forked_turn_has_the_advantage_of_its_fork_and_not_of_its_agent(browser, steps):
    url, [(_, [played]), *_], _ = steps
    forked = (turn for rewarded in played.episodes for turn in rewarded.forked)
    state, (agent, advantage) = next((t.state, t.takes[0]) for t in forked if t.takes[0][1] != t.takes[0][0].advantage)
    with watched(browser, url, episode=f"grpo:1:t:{state.episode.trial}", agent=agent.id) as page:
        mark = page.locator(".inspector > .turn .mark").nth(state.turn)
        expect(mark).to_contain_text(f"advantage {advantage:+.3f}".replace("-", "−"))


def test_a_dispatch_group_is_shown_as_samples_of_a_job_with_what_each_was_trained_with(browser, steps):
    url, (step, [played]) = steps[0], steps[1][2]
    group = next(own for own in played.replays if own.dispatch.agent.assignment.row == ("A",))
    with watched(browser, url, episode="grpo:3:t:0", agent=group.dispatch.agent.id) as page:
        expect(page.locator(".group summary b")).to_have_text([f"Return {value:.3f}" for _, value in group.members])
        samples = [next(s for s in step.samples if s.ids.tolist() == agent.ids()) for agent, _ in group.members]
        nets = [re.compile(f"^trained on .*{s.advantage:+.3f}".replace("+", r"\+").replace("-", "−")) for s in samples]
        expect(page.locator(".group summary .mark")).to_have_text(nets)
        expect(page.locator(".fork, .inspector > .turn .mark, .notice")).to_have_count(0)


def test_think_and_search_are_side_by_side_with_their_gain(browser, run):
    episode = filled(TASKS[1], wrong=SLIPS)
    outcomes = [(Move.STOP, episode.agents[1], 0.25), (Move.SEARCH, episode.agents[1], 0.75)]
    write_jsonl(run / "grpo" / "forks" / "step-000001.jsonl", [forks_of(State(episode, 1, 0), "Item-F1", outcomes)])
    with served(run) as url, watched(browser, url, episode="grpo:1:t1:0") as page:
        page.locator(".lane", has_text="forked").click()
        expect(page.locator(".fork h3")).to_have_text("Forks of turn 1: Δ +0.500 in Item-F1")
        expect(page.locator(".fork summary b")).to_have_text(["THINK 0.250", "SEARCH 0.750"])


def test_what_the_first_release_stored_opens_and_claims_no_marks(browser, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "train" / "release-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for path in tmp_path.rglob(run_folder.CONFIG):
        path.write_text(path.read_text().replace("/tmp/release", str(tmp_path)))
    with served(tmp_path / "run") as url, watched(browser, url, stage="grpo") as page:
        expect(page.locator("#held-out .score")).to_have_count(1)
        page.locator(".entry a").first.click()
        expect(page.locator(".notice")).to_have_text(re.compile("did not record which of its turns"))
        expect(page.locator(".right, .wrong, .missed").first).to_be_visible()


def test_the_server_answers_only_to_local_names_and_only_for_listed_files(finished):
    command = [sys.executable, "-m", "rowcall", "view", finished, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:

        def get(path, **headers):
            (connection := HTTPConnection(urlsplit(url).netloc)).request("GET", path, headers=headers)
            return connection.getresponse()

        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:") and get("/overview", Host="evil.test").status == 403
            assert "there is no episode" in json.load(get("/episode?id=../data/tasks.jsonl@0"))["error"]
        finally:
            server.kill()


def test_an_encrypted_episode_is_listed_but_never_saved(run):
    secret = replace(filled(TASKS[0]), task_id="hush-hush", canary="c")
    write_jsonl(run / "eval" / "sft" / run_folder.EPISODES, [secret])
    assert [entry.sealed for entry in Index([run]).entries() if entry.task == "hush-hush"] == [True]
    Site(run).save(run / "report.html")
    assert "hush-hush" not in (run / "report.html").read_text()
