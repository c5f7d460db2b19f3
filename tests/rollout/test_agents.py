import asyncio
from dataclasses import replace

import datasets
import pytest
from helpers import Script, call, play_script

from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import shows
from rowcall.rollout.episode import Episode, Role, Stop
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.store.jsonl import read_jsonl, write_jsonl

CREATE = call("create_table", key=["Town"], columns=["Colour", "Tree"])
FIND, FILL = call("find_rows", task="any"), call("fill_cells")
TWO_ROWS = [call("add_rows", rows=["A", "B"])]


def results(agent):
    return [result.text for turn in agent.turns for result in turn.results]


def test_the_demonstrator_fills_the_table_and_every_cell_has_its_source(towns, demonstrations):
    for episode in demonstrations:
        assert episode.score.success == 1
        for write in episode.writes:
            assert shows(towns.corpus.visit(write.source).text, write.value)
            assert episode.agents[write.agent].role is (Role.FINDER if write.column == "Town" else Role.FILLER)


def test_the_demonstrator_does_not_write_what_it_has_not_retrieved(towns):
    task = towns.split("train")[0]
    first, *rest = task.gold.rows
    rows = ((first[0], "unheard-of", *first[2:]), *rest, ("Nowhere", *first[1:]))
    task = replace(task, gold=Table(task.gold.columns, rows))
    table = play_script(towns, Demonstrator(task), task).table()
    assert table.rows == ((first[0], None, *first[2:]), *rest)


def test_the_demonstrator_opens_a_page_whose_snippet_is_too_short(towns):
    task = towns.split("train")[0]
    episode = play_script(towns, Demonstrator(task), task, snippet_chars=20)
    assert episode.score.success == 1
    assert [turn.reply.calls[0].name for turn in episode.agents[-1].turns] == ["search", "visit", "write_cells"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ('<tool_call>{"name": "read_table", "argu', "cut off"),
        ('<tool_call>{"name": "read_table", "argu</tool_call>', "not one valid JSON object"),
        ('<tool_call>{"name": "read_table"} {"name": "read_table"}</tool_call>', "trailing characters"),
        ('<tool_call>{"name": "read_table", "arguments": [1]}</tool_call>', "must be a JSON object"),
        ('<tool_call>{"name": "find_rows", "arguments": {"task": "\\ud800"}}</tool_call>', "not one valid JSON"),
        ("<tool_call>" + "[" * 100_000 + "</tool_call>", "not one valid JSON"),
        ("<tool_call>7</tool_call>", 'needs a "name"'),
        (f"<think>{FIND}</think>", "inside thinking"),
        (call("find_row", task="x"), "Did you mean find_rows?"),
        (call("search", query="x"), "there is no tool search"),
        (call("find_rows"), "task: Field required"),
        (call("fill_cells", columns=["Color"]), "Did you mean Colour?"),
        (call("fill_cells", rows=["nobody"]), "there is no row nobody"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_output_gets_a_message_and_the_episode_goes_on(towns, reply, message):
    episode = play_script(towns, Script(planner=[CREATE, reply, FIND], finder=TWO_ROWS))
    assert message in results(episode.agents[0])[1]
    assert not episode.agents[0].turns[1].valid
    assert len(episode.table().rows) == 2


def test_one_broken_call_does_not_take_its_neighbours_with_it(towns):
    episode = play_script(towns, Script(planner=[CREATE + "<tool_call>{" + FIND], finder=TWO_ROWS))
    assert [result.error for result in episode.agents[0].turns[0].results] == [False, True, False]


def test_an_answer_in_prose_or_thinking_scores_nothing(towns):
    task = towns.split("train")[0]
    gold = "\n".join(" | ".join(row) for row in (task.gold.columns, *task.gold.rows))
    assert play_script(towns, Script(planner=[f"<think>{gold}</think>{gold}"]), task).score.item_f1 == 0


@pytest.mark.parametrize("parallel", [2, 16])
def test_sub_agents_run_side_by_side_up_to_the_limit(towns, parallel):
    class Counting(Script):
        active = peak = 0

        async def act(self, agent, seed, tool=""):
            self.active += 1
            self.peak = max(self.peak, self.active)
            await asyncio.sleep(0.01)
            self.active -= 1
            return await super().act(agent, seed)

    script = Counting(planner=[CREATE + FIND, FILL], finder=[call("add_rows", rows=list("ABCDE"))])
    play_script(towns, script, parallel=parallel)
    assert script.peak == min(parallel, 5)


def test_fillers_wait_for_the_finders_of_their_turn_and_are_not_sent_twice(towns):
    filler = [call("write_cells", cells={"colour": "red", "Tree": 7})]
    episode = play_script(towns, Script(planner=[CREATE + FIND + FIND + FILL + FILL], finder=TWO_ROWS, filler=filler))
    assert episode.table().rows == (("A", "red", "7"), ("B", "red", "7"))
    assert [len(agent.turns) for agent in episode.agents if agent.role is Role.FILLER] == [1, 1]
    assert {write.source for write in episode.writes} == {""}


def test_a_filler_writes_only_its_own_cells_and_blanks_stay_pending(towns):
    filler = [call("write_cells", cells={"Colour": "red", "Tree": "oak"}), call("write_cells", cells={"Colour": " "})]
    planner = [CREATE + FIND, call("fill_cells", columns=["Colour"], rows=["a"])]
    episode = play_script(towns, Script(planner=planner, finder=TWO_ROWS, filler=filler))
    assert results(episode.agents[2]) == ["Error: Tree is not yours to write. Yours are: Colour", "Pending: Colour."]
    assert episode.table().rows == (("A", None, None), ("B", None, None))


def test_rows_with_a_key_of_two_columns(towns):
    create = call("create_table", key=["Town", "Year"], columns=["Colour"])
    rows = [{"Town": "A", "Year": 1}, {"Town": "A", "Year": 2}, {"town": "a", "year": 1, "Colour": "red"}]
    finder = [call("add_rows", rows=["A"]), call("add_rows", rows=rows)]
    episode = play_script(towns, Script(planner=[create + FIND, call("read_table")], finder=finder))
    assert results(episode.agents[1]) == ["Error: each row needs a value for Town and Year", "Added 2 rows."]
    assert results(episode.agents[0])[-1] == "Town | Year | Colour\nA | 1 | red\nA | 2 | ?"


def test_budgets_end_an_episode_with_a_reason(towns):
    script = Script(planner=[CREATE + FIND, FILL, FIND * 3, FIND], finder=TWO_ROWS * 9)
    episode = play_script(towns, script, planner_turns=3, subagent_turns=2, subagents=2, calls_per_turn=2)
    assert [agent.stop for agent in episode.agents] == [Stop.TURNS, Stop.TURNS, Stop.DONE]
    assert results(episode.agents[0])[-2:] == ["Error: no sub-agents are left", "Error: only 2 calls run in one turn"]


def test_stored_episodes_come_back_equal_and_load_with_datasets(towns, demonstrations, tmp_path):
    episodes = [play_script(towns, Script(planner=["<tool_call>{"])), *demonstrations]
    write_jsonl(tmp_path / "episodes.jsonl", episodes)
    assert list(read_jsonl(tmp_path / "episodes.jsonl", Episode)) == episodes
    loaded = datasets.Dataset.from_json(str(tmp_path / "episodes.jsonl"), cache_dir=tmp_path / "cache")
    assert [row["score"]["item_f1"] for row in loaded] == [episode.score.item_f1 for episode in episodes]
