"""The viewer, in headless Chromium."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from helpers import environment_of, play_script, rowcall
from playwright.sync_api import expect, sync_playwright

from rowcall.configs.load import build_config
from rowcall.models.calls import Call, Reply
from rowcall.models.chat import load_chat_format
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.episode import Move, Stop
from rowcall.rollout.fork import State
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import to_line, write_jsonl
from rowcall.scripts.bench.towns import make_towns
from rowcall.scripts.viewer.index import Index
from rowcall.train.gain.forks import forks_of
from rowcall.train.rl.groups import Method, play_rewarded, trained_turns

HOSTILE = '</script><script>window.ran = 1</script><img src="http://x.test/" onerror="window.ran = 1">'


class Misreading(Demonstrator):
    async def act(self, agent, seed, tool=""):
        turn = await super().act(agent, seed)
        if agent.id == 2 and len(agent.turns) == 1:
            cells = json.loads(turn.reply.calls[0].arguments)["cells"]
            turn.reply = Reply(calls=(Call.of("write_cells", cells=cells | {"Colour": cells["Tree"]}),))
        return turn


@pytest.fixture(scope="module")
def run(tmp_path_factory, random_qwen):
    folder, (tasks, pages) = tmp_path_factory.mktemp("viewed"), make_towns(lists=4)
    task = replace(tasks[0], id=f'"score":null {HOSTILE}', question=f"{tasks[0].question} {HOSTILE}")
    dataset = Dataset.write(folder / "data", [task], [Page(page.title, f"{page.text}\n{HOSTILE}") for page in pages])
    config = build_config({"data": dataset.folder, "out": folder / "run", "model": {"name": random_qwen}}, [], "test")
    environment, chat = environment_of(dataset, hits=2), load_chat_format(random_qwen, False)
    sides = [Misreading.policies(task), *[Demonstrator.policies(task)] * 3]
    group = [
        asyncio.run(play_rewarded(task, n, policies, environment, Method.of(config), 0))
        for n, policies in enumerate(sides)
    ]
    for rewarded in group:
        rewarded.episode.agents = [in_tokens_of(chat, agent) for agent in rewarded.episode.agents]
    list(trained_turns(group, "both", "rloo"))
    episodes = [rewarded.episode for rewarded in group]
    episodes[1].agents[2].stop = Stop.TURNS
    stage = config.out / "grpo"
    run_folder.describe_stage(stage, config)
    write_jsonl(stage / "episodes" / "step-000001.jsonl", episodes)
    write_jsonl(
        stage / run_folder.METRICS, [{"step": 1, "item_f1": 0.5, "reward": 0.4, "outages": 0, "perf/update_s": 1}]
    )
    filler = episodes[0].agents[2]
    forks = forks_of(State(episodes[0], 2, 0), "Item-F1", [(Move.STOP, filler, 0.25), (Move.SEARCH, filler, 0.75)])
    write_jsonl(stage / "forks" / "step-000001.jsonl", [forks])
    run_folder.describe_stage(config.out / "eval" / "sft", config)
    write_jsonl(config.out / "eval" / "sft" / run_folder.EPISODES, [play_script(dataset, Demonstrator(task), task)])
    return config.out, episodes


@pytest.fixture(scope="module")
def browser(run):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("install Chromium to test the viewer")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@contextmanager
def served(folder):
    command = [sys.executable, "-m", "rowcall", "view", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@pytest.fixture(scope="module", params=["live", "saved"])
def address(request, run, tmp_path_factory):
    if request.param == "saved":
        report = tmp_path_factory.mktemp("saved") / "report.html"
        assert rowcall("view", run[0], "--save", report).returncode == 0
        yield report.as_uri()
    else:
        with served(run[0]) as url:
            yield url


@pytest.fixture
def page(browser, address):
    """Whatever a test does, no text may run as a script, load anything or raise an error."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.route(
        lambda url: not url.startswith(address), lambda route: problems.append(route.request.url) or route.abort()
    )
    page.set_default_timeout(10_000)
    page.goto(address)
    yield page
    assert (page.evaluate("window.ran"), page.locator("img").count(), problems) == (None, 0, [])
    page.close()


def open_episode(page, trial=0):
    page.get_by_label("Stage").select_option("grpo/")
    page.locator(".entry a").nth(trial).click()
    expect(page.locator("h1")).to_contain_text(HOSTILE)


def test_curves_are_drawn_and_episodes_sort_by_score_and_stop(page, run):
    expect(page.locator(".chart")).to_have_count(4)
    page.get_by_role("button", name="Item-F1").click()
    scores = sorted(episode.score.item_f1 for episode in run[1])
    expect(page.locator(".entry td:nth-child(4)")).to_have_text([f"{score:.3f}" for score in (*scores, 1)])
    for _ in ("up", "down"):
        page.get_by_role("button", name="Stopped").click()
    expect(page.locator(".entry td:nth-child(5)")).to_have_text(["turns", *["done"] * 4])


def test_the_table_fills_turn_by_turn_and_a_cell_shows_its_author_source_credit_and_blame(page, run):
    open_episode(page)
    expect(page.locator("td.right")).to_have_count(19)
    expect(page.locator(".lane")).to_have_count(6)
    page.locator("td.wrong").first.click()
    for text in ("Author filler", "Credit +", "Blame page misread", "Gold", HOSTILE):
        expect(page.locator(".inspector")).to_contain_text(text)
    for turn, cells in (("0", 0), ("3", 4)):
        page.get_by_label("Turn").fill(turn)
        expect(page.locator("td.right, td.wrong")).to_have_count(cells)


def test_forks_tokens_and_two_checkpoints_side_by_side(page, run):
    open_episode(page)
    page.get_by_text("filler 2, turn 1: Δ +0.500").click()
    expect(page.locator(".continuation h2")).to_have_text(["THINK 0.250", "SEARCH 0.750"])
    page.get_by_role("button", name="Tokens").click()
    expect(page.locator(".tokens .trained")).to_have_count(len(run[1][0].agents[0].turns), timeout=40_000)
    assert all("tool_response" not in text for text in page.locator(".tokens .trained").all_inner_texts())
    page.get_by_label("Compare").select_option(label="eval/sft, trial 0: 1.000")
    expect(page.locator(".facts")).to_contain_text(["grpo/step-000001", "eval/sft · Item-F1 1.000"])


def test_the_page_follows_a_run_as_it_grows(browser, run, tmp_path):
    folder, page = shutil.copytree(run[0], tmp_path / "run"), browser.new_page()
    with served(folder) as url:
        page.goto(url)
        expect(page.locator(".entry")).to_have_count(5)
        line = to_line(run[1][0])
        with (folder / "eval" / "sft" / run_folder.EPISODES).open("ab") as file:
            file.write(line + line[:100])
        expect(page.locator(".entry")).to_have_count(6, timeout=15_000)
    page.close()


def test_the_server_answers_only_to_local_names_and_only_for_listed_files(run):
    with served(run[0]) as url:

        def get(path, **headers):
            (connection := HTTPConnection(urlsplit(url).netloc)).request("GET", path, headers=headers)
            return connection.getresponse()

        assert url.startswith("http://127.0.0.1:") and get("/overview", Host="evil.test").status == 403
        assert "there is no episode" in json.load(get("/episode?id=../data/tasks.jsonl@0"))["error"]


def test_an_encrypted_episode_is_listed_but_never_saved(run, tmp_path):
    folder = shutil.copytree(run[0], tmp_path / "run")
    write_jsonl(folder / "eval" / "sft" / run_folder.EPISODES, [replace(run[1][0], task_id="hush-hush", canary="c")])
    assert [entry.sealed for entry in Index(folder).entries() if entry.task == "hush-hush"] == [True]
    rowcall("view", folder, "--save", tmp_path / "report.html")
    assert "hush-hush" not in (tmp_path / "report.html").read_text()
