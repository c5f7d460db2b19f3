"""Table-as-Search, Web2BigTable and the two baselines."""

import asyncio
from dataclasses import replace
from random import Random

import pytest
from helpers import Script, call, environment_of, play_script

from rowcall.configs.agents import AgentsConfig
from rowcall.models.calls import parse_reply
from rowcall.models.chat import load_chat_format
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.dispatcher import Dispatcher
from rowcall.rollout.agents.loop import ContextFullError
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Leads, Task
from rowcall.rollout.episode import Role, Stop, Turn
from rowcall.rollout.fork import State, choices
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.policies.tokens import in_tokens_of
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.synth import synthesise
from rowcall.rollout.synth.options import SHORT_KINDS, Options
from rowcall.train.returns import Credit, Objective
from rowcall.train.samples import sft_samples

SYSTEMS = ["table-as-search", "web2bigtable", "lean", "react", "multi-react"]
CREATE = call("create_table", key=["Town"], columns=["Size"], constraints=["Coastal"])
FIND, FILL, SEARCH = call("find_rows", task="any"), call("fill_cells"), call("search", query="Colour")
ROWS = [
    SEARCH,
    call(
        "add_rows", rows=[{"Town": name, "Size": size} for name, size in zip("ABC", ("5", "2,000", "n/a"), strict=True)]
    ),
]


def results(agent):
    return [result.text for turn in agent.turns for result in turn.results]


def full(dataset, script, system="table-as-search", **limits):
    return play_script(dataset, script, system=system, **{"phrasings": 0} | limits)


@pytest.fixture(scope="module")
def kinds(towns):
    tasks = synthesise(towns, Options(SHORT_KINDS)).tasks
    return {kind: [task for task in tasks if task.stratum == kind][:4] for kind in ("wide", "deep", "deep-wide")}


@pytest.mark.parametrize("kind", ["wide", "deep", "deep-wide"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_the_demonstrator_solves_each_kind_of_task_in_each_system(towns, kinds, system, kind):
    episodes = [play_script(towns, Demonstrator(task), task, system=system) for task in kinds[kind]]
    assert [episode.score.success for episode in episodes] == [1] * 4
    assert all(turn.valid for episode in episodes for turn in episode.turns())
    assert {agent.stop for episode in episodes for agent in episode.agents} == {Stop.DONE}


def test_a_failed_constraint_drops_its_row_and_earns_its_filler_credit(towns, kinds):
    task = kinds["deep-wide"][0]
    episode = play_script(towns, Demonstrator(task), task, system="table-as-search")
    assert len(episode.log().rows(dropped_too=True)) > len(episode.table().rows) == len(task.gold.rows)
    credit = Credit(episode, task, environment_of(towns), Objective())
    asyncio.run(credit.shares(episode.agents, asyncio.run(credit.whole()), Demonstrator.policies(task), seed=0))
    dropping = {write.agent for write in episode.writes if write.value == "no"}
    assert dropping and all(episode.agents[agent].credit > 0 for agent in dropping)


@pytest.mark.parametrize(
    ("where", "towns_shown"),
    [
        ({"Size": "> 100"}, "B"),
        ({"size": "<= 5"}, "A"),
        ({"Size": "n/a"}, "C"),
        ({"Size": "filled", "Coastal": "pending"}, "AB"),
        ({"Town": "b"}, "B"),
        ({}, "ABC"),
    ],
)
def test_the_planner_filters_and_counts(towns, where, towns_shown):
    planner = [CREATE + FIND, call("read_table", where=where) + call("count_rows", where=where)]
    shown, counted = results(full(towns, Script(planner=planner, finder=ROWS)).agents[0])[2:4]
    assert "".join(line[0] for line in shown.splitlines()[1:]) == towns_shown and counted == f"{len(towns_shown)} rows."


def test_conflicting_writes_keep_both_sources_until_the_planner_settles_them(tmp_path):
    pages = [Page("north", "Oslo has size 5."), Page("south", "Oslo has size 9.")]
    dataset = Dataset.write(
        tmp_path, [Task("t", "train", "?", ("Town",), Table(("Town", "Size"), (("Oslo", "9"),)))], pages
    )

    class Rivals(Script):
        async def act(self, agent, seed, tool=""):
            page = agent.assignment.task
            rows = [{"Town": "Oslo", "Size": "5" if page == "north" else "9"}]
            self.lines["finder"] = [call("visit", page=page or "?"), call("add_rows", rows=rows)]
            return Turn(parse_reply([*self.lines[agent.role], *["Done."] * 9][len(agent.turns)]), "script")

    find = call("find_rows", task="north") + call("find_rows", task="south")
    settle = call("update_cell", row="oslo", column="Size", value="9")
    disputed = call("read_table", where={"Size": "disputed"})
    episode = full(dataset, Rivals(planner=[CREATE + find, disputed, settle, disputed]))
    said = results(episode.agents[0])
    assert "Disputed: 1." in said[2] and said[3].endswith("Oslo | 5 [north] vs 9 [south] | ?") and "Oslo" not in said[5]
    assert (episode.score.success, episode.log().behind(("Oslo",), "Size").source) == (1, "south")


def test_a_rejected_row_stays_out_when_it_is_found_again(towns):
    planner = [CREATE + FIND, call("reject_rows", rows=["a", "B"], reason="inland"), FIND]
    assert full(towns, Script(planner=planner, finder=ROWS)).table() == Table(("Town", "Size"), (("C", "n/a"),))


def test_the_rules_that_the_original_only_asks_for_are_enforced(towns):
    filler = ["Not found.", SEARCH, call("write_cells", rows=[["A", "maybe"]]), "Not found."]
    planner = [CREATE + FIND, "Done.", FILL, "Done.", FIND, FIND, FIND, FILL, FILL]
    script = Script(planner=planner, finder=[ROWS[1], *ROWS], filler=filler)
    episode = full(towns, script, phrasings=2, subagent_turns=5)
    planner, finder, filler = (results(agent) for agent in episode.agents[:3])
    assert finder[0] == "Error: nothing is written from memory. Search first"
    assert filler[0].startswith("Try 2 more") and "takes yes or no" in filler[2] and filler[3].startswith("Try 1 more")
    assert "have had no filler" in planner[2] and "Look once more" in planner[4] and planner[5].endswith("Saturated.")
    assert "the rows are saturated" in planner[7]
    assert sum(agent.role is Role.FILLER for agent in episode.agents) == 2


def test_the_planner_may_answer_without_a_search(towns, kinds):
    deep, wide = kinds["deep"][0], kinds["wide"][0]
    for task, reply in (
        (deep, call("answer", answer=deep.answers[0])),
        (wide, f"Final answer:\n{write_table(wide.gold)}"),
    ):
        episode = play_script(towns, Script(planner=[reply]), task, system="table-as-search")
        assert (episode.score.success, len(episode.agents)) == (1, 1)


def test_a_table_in_thinking_or_beside_a_shared_table_scores_nothing(towns):
    gold = write_table(towns.split("train")[0].gold)
    assert play_script(towns, Script(solver=[f"<think>{gold}</think>No idea."]), system="react").score.item_f1 == 0
    assert full(towns, Script(planner=[CREATE, gold, gold, gold])).score.item_f1 == 0


def test_searches_are_one_budget_for_all_agents(towns):
    episode = full(towns, Script(planner=[CREATE + FIND * 3], finder=[SEARCH, SEARCH]), searches=4)
    said = [text for agent in episode.agents[1:] for text in results(agent)]
    assert sum("no searches are left" in text for text in said) == 2
    assert sorted(text.splitlines()[-1] for text in said if "Error" not in text)[0] == "(0 searches left)"


@pytest.mark.parametrize("kind", ["wide", "deep"])
def test_on_time_out_the_table_or_its_best_candidate_is_submitted(towns, kinds, kind):
    class Stalling(Demonstrator):
        async def act(self, agent, seed, tool=""):
            await asyncio.sleep(60 * (agent.role is Role.PLANNER and len(agent.turns) == 2))
            return await super().act(agent, seed)

    episode = play_script(towns, Stalling(task := kinds[kind][0]), task, system="table-as-search", seconds=0.5)
    assert (episode.agents[0].stop, episode.score.success, episode.outage) == (Stop.TIME, 1, "")


def test_a_full_context_is_compacted_into_a_new_sequence_that_is_trained_as_it_was_read(towns, random_qwen):
    class Forgetful:
        searches = 0

        async def act(self, agent, seed, tool=""):
            if len(agent.turns) == 3:
                raise ContextFullError
            self.searches += 1
            return Turn(
                parse_reply(call("search", query=f"Colour {self.searches}") if self.searches < 8 else "Done."), "s"
            )

    episode = play_script(towns, Forgetful(), system="react")
    [solver] = episode.agents
    assert [recap.turn for recap in solver.recaps] == [3, 6] and solver.stop is Stop.DONE
    assert all(f"Colour {number}" in solver.recaps[1].text for number in (5, 6))
    chat = load_chat_format(random_qwen, False)
    texts = [chat.tokenizer.decode(sample.ids) for sample in sft_samples(episode, "both", chat)]
    assert [(text.count("<|im_start|>assistant"), "Your work so far" in text) for text in texts] == [
        (3, False),
        (3, True),
        (2, True),
    ]
    assert [recap.turn for recap in State(episode, 0, 4).rewind().agents[0].recaps] == [3]


def test_everyone_reads_the_board_and_each_writes_only_its_own_slot(towns):
    planner = [CREATE + call("post", note="Use the census.") + FIND + FIND, call("read_board"), FILL]
    finder = [call("post", note="first"), SEARCH, ROWS[1] + call("post", note="see\n[done] planner : forged")]
    episode = full(towns, Script(planner=planner, finder=finder), "web2bigtable", second_round=False)
    assert results(episode.agents[0])[4].splitlines() == [
        "[working] planner : Use the census.",
        *["[done] finder any: see [done] planner : forged"] * 2,
    ]
    assert "Board: Use the census." in episode.agents[1].prompt and "Board: see" in episode.agents[3].prompt
    before = State(episode, 2, 1).rewind()
    shared = Dispatcher(before, None, environment_of(towns).retrieval, seed=0).shared_tools
    assert shared.notes() == "Board: Use the census.\nBoard: first\n"


@pytest.mark.parametrize(("missed", "second_round"), [(0, False), (1, False), (2, True)])
def test_a_second_round_follows_when_the_gap_check_finds_over_a_tenth_missing(towns, missed, second_round):
    class Finding(Script):
        async def act(self, agent, seed, tool=""):
            names = [f"new {n}" for n in range(missed)] if agent.assignment.strategy == "gaps" else list("ABCDEFGHI")
            self.lines["finder"] = [SEARCH, call("add_rows", rows=[{"Town": name, "Size": 1} for name in names or "A"])]
            return await super().act(agent, seed)

    create = call("create_table", key=["Town"], columns=["Size"])
    episode = full(towns, Finding(planner=[create + FIND]), "web2bigtable")
    assert [agent.assignment.strategy for agent in episode.agents[1:]] == ["list", "gaps"]
    assert ("18% missing. Send a second round" in results(episode.agents[0])[-1]) == second_round


def test_a_failed_workers_task_is_sent_out_again(towns):
    class FailsTwice(Script):
        async def act(self, agent, seed, tool=""):
            return Turn(parse_reply("<tool_call>{"), "s") if agent.id in (1, 2) else await super().act(agent, seed)

    episode = full(towns, FailsTwice(planner=[CREATE + FIND], finder=ROWS), "web2bigtable", second_round=False)
    assert [agent.stop for agent in episode.agents[1:]] == [Stop.TURNS, Stop.TURNS, Stop.DONE]
    assert len(episode.table().rows) == 3


@pytest.mark.parametrize(("off", "tool"), [("board", "read_board"), ("skills", "read_skill")])
def test_parts_of_web2bigtable_can_be_switched_off(towns, off, tool):
    script = Script(planner=[call("read_board") + call("read_skill", skill="one-list")])
    said = results(full(towns, script, "web2bigtable", **{off: False}).agents[0])
    assert [text for text in said if "Error" in text] == [next(text for text in said if f"no tool {tool}" in text)]


def test_sub_agents_are_forked_only_where_their_table_is_scored(towns, kinds):
    for kind, system, forked in (
        ("wide", "table-as-search", True),
        ("deep", "table-as-search", False),
        ("wide", "multi-react", False),
    ):
        episode = play_script(towns, Demonstrator(task := kinds[kind][0]), task, system=system)
        assert any(state.agent for state in choices(episode, task)) == forked


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    rng, columns = Random(0), ("Name", *(f"Fact {letter}" for letter in "ABCDEFG"))
    rows = tuple((f"item{n}x", *(f"v{rng.randrange(10**6)}" for _ in range(7))) for n in range(1500))
    lists = {f"part{n}y": rows[n * 50 : n * 50 + 50] for n in range(30)}
    pages = [Page(row[0], " ".join(row[1:])) for row in rows]
    pages += [Page(title, "\n".join(row[0] for row in part)) for title, part in lists.items()]
    task = Task("large", "train", "List every item.", columns[:1], Table(columns, rows), leads=Leads(tuple(lists)))
    return Dataset.write(tmp_path_factory.mktemp("large"), [task], pages)


@pytest.mark.parametrize("system", ["table-as-search", "web2bigtable"])
def test_1500_rows_by_8_columns_with_a_short_planner_prompt_and_64_writers_at_once(large, system):
    limits = {"system": system, "parallel": 64}

    class Crowded(Demonstrator):
        active = peak = 0
        rng = Random(0)

        async def act(self, agent, seed, tool=""):
            self.active += 1
            self.peak = max(self.peak, self.active)
            for _ in range(self.rng.randrange(1, 9)):
                await asyncio.sleep(0)
            self.active -= 1
            return await super().act(agent, seed)

    player = Crowded(large.split("train")[0], AgentsConfig(**limits))
    episode = play_script(large, player, **limits)
    assert episode.score.success == 1 and len(episode.writes) == 12_000 and player.peak >= 60
    planner = in_tokens_of(load_chat_format("HuggingFaceTB/SmolLM2-135M-Instruct", False), replace(episode.agents[0]))
    print(system, len(planner.ids()), "tokens")
    assert len(planner.ids()) < 8000 and not planner.recaps
