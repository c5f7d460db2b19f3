"""Fillers with batches of rows, and the tools that tables of real size need."""

import asyncio
import json
from dataclasses import replace

import pytest
from games import add, search, world
from helpers import Script, call

from rowcall.configs.agents import AgentsConfig
from rowcall.configs.errors import TransientError
from rowcall.configs.model import ModelConfig
from rowcall.models.calls import Call, Reply, parse_reply
from rowcall.models.export.package import Brief
from rowcall.models.network import retried
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.budgets import too_small
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.findings import answer_of
from rowcall.rollout.data.tasks import Hop, Leads, Task
from rowcall.rollout.episode import Episode, Move, Role, Stop, Turn
from rowcall.rollout.evaluation.blame import Cause, blame
from rowcall.rollout.evaluation.summary import summarise
from rowcall.rollout.exported import Subagents
from rowcall.rollout.fork import State, choices
from rowcall.rollout.play import play
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.search.web.limiter import Limiter
from rowcall.rollout.store.jsonl import read_jsonl, write_jsonl
from rowcall.scripts.report import print_summaries

ROWS = (("Oslo", "5", "north"), ("Rome", "9", "south"), ("Bern", "2", "west"))
TASK = Task("t", "train", "List the towns.", ("Town",), Table(("Town", "Size", "Side"), ROWS), leads=Leads(("list",)))
PAGES = [Page("list", "Oslo\nRome\nBern"), *(Page(town, f"Size: {size}\nSide: {side}") for town, size, side in ROWS)]
CREATE = call("create_table", key=["Town"], columns=["Size", "Side"])
FIND, FILL, LIST, TOWNS = call("find_rows", task="any"), call("fill_cells"), search("list"), [row[0] for row in ROWS]


def batched(pages=PAGES, **limits):
    return world(pages, **{"system": "table-as-search", "rows_per_filler": None} | limits)


def played(player, task=TASK, pages=PAGES, **limits):
    return asyncio.run(play(task, 0, Policies(player, player), batched(pages, **limits), seed=0))


def scripted(*planner, finder=None, filler=(), **limits):
    script = Script(planner=planner or [CREATE + FIND, FILL], finder=finder or [LIST, add(*TOWNS)], filler=filler)
    return played(script, **limits)


def demonstrated(task, pages, student=None, **limits):
    policies = Demonstrator.policies(task, batched(pages, **limits).retrieval.limits, student)
    return played(policies.planner, task, pages, **limits)


def results(agent):
    return [result.text for turn in agent.turns for result in turn.results]


def write(*rows):
    return call("write_cells", rows=rows)


@pytest.mark.parametrize(("system", "setting", "fillers"), [("table-as-search", None, 1), ("web2bigtable", None, 1),
    ("lean", None, 3), ("lean", 2, 2), ("table-as-search", 1, 3)])  # fmt: skip
def test_one_setting_decides_how_many_rows_a_filler_takes(system, setting, fillers):
    episode = demonstrated(TASK, PAGES, system=system, rows_per_filler=setting, skills=False)
    assert (episode.score.success, sum(agent.role is Role.FILLER for agent in episode.agents)) == (1, fillers)


def test_a_filler_sees_what_its_rows_hold_and_writes_only_their_pending_cells():
    finder = [LIST, add(["Oslo", "5", None], "Rome", ["Bern", "2", "west"])]
    rows = ["oslo", "7", "north"], ["Bern", "1", "east"], ["Rome", "9"], {"Town": "Rome", "Size": 9}
    episode = scripted(finder=finder, filler=[search(TOWNS), write(*rows)])
    filler = episode.agents[2]
    assert filler.prompt.endswith("Columns: Town | Size | Side\nRow: Oslo; has Size: 5\nRow: Rome")
    assert results(filler)[1].startswith("Pending: Rome. Skipped 2, such as row 2: Bern is not one of your rows; row 3")
    assert episode.table().rows == (ROWS[0], ("Rome", "9", None), ROWS[2])
    assert episode.log().behind(("Rome",), "Size").source == "Rome"


def test_each_query_is_a_search_and_no_count_is_shown_until_few_are_left():
    plenty, few = (scripted(filler=[search(TOWNS)], searches=searches) for searches in (None, 3))
    assert (plenty.searches, plenty.budgets_hit) == (4, ()) and "left" not in results(plenty.agents[2])[0]
    [shown] = few.agents[2].turns[0].results
    assert shown.pages == ("Oslo", "Rome") and shown.text.endswith("(0 searches left)")
    assert few.budgets_hit == ("searches",)


def test_a_key_can_repeat_within_a_call_or_by_its_number():
    finder = [LIST, add(["Oslo", "5", None], ["Oslo", "6", None], ["Oslo", "5", None], "Rome"), add("Rome {2}")]
    filler = [search(TOWNS), write(["Oslo {2}", None, "east"], ["Rome{2}", "9", None])]
    episode = scripted(CREATE + FIND, FILL, call("read_table"), finder=finder, filler=filler)
    assert episode.table().rows == (
        ("Oslo", "5", None),
        ("Oslo", "6", "east"),
        ("Rome", None, None),
        ("Rome", "9", None),
    )
    assert "\nOslo {2} | 6 | east\n" in results(episode.agents[0])[3]


def test_two_spellings_of_a_date_are_one_row_whose_page_counts_in_either():
    pages = [Page("list", "5 March 2020\n6 March 2020"), Page("Launch", "March 5, 2020: it went north.")]
    finder = [LIST, add("2020-03-05", "March 6, 2020"), add("5 March 2020", "2020年3月6日")]
    episode = scripted(finder=finder, filler=[search("Launch"), write(["Mar 5, 2020", None, "north"])], pages=pages)
    assert episode.table().rows == (("2020-03-05", None, "north"), ("March 6, 2020", None, None))
    assert [(cell.value, cell.source) for cell in answer_of(episode).rows[0].values()][::2] == [
        ("2020-03-05", "list"),
        ("north", "Launch"),
    ]


def test_a_corrected_key_keeps_its_cells_and_is_what_later_agents_see():
    def correct(row, value):
        return call("update_cell", row=row, column="Town", value=value)

    planner = CREATE + FIND, correct("Olso", "Oslo") + correct("Rome", "oslo"), FIND, FILL
    episode = scripted(
        *planner, finder=[LIST, add("Olso", ["Rome", "9", "south"])], filler=[search(TOWNS), write(ROWS[0])]
    )
    assert results(episode.agents[0])[2:4] == ["Updated.", "Error: another row has that key. Reject this one"]
    assert episode.agents[3].prompt.endswith("Row: Oslo") and episode.table().rows == ROWS[:2]
    assert [cell.source for cell in answer_of(episode).rows[0].values()] == ["list", "Oslo", "Oslo"]


@pytest.mark.parametrize(("key", "kept"), [("town", (("Oslo", "5", None),)), ("Name", ())])
def test_a_replaced_table_keeps_what_still_fits_and_can_be_forked_on_either_side(key, kept, tmp_path):
    other = {"key": [key], "columns": ["Size", "Mayor"]}
    planner = CREATE + FIND, call("create_table", **other), call("create_table", **other, replace=True), "Done."
    episode = scripted(*planner, finder=[LIST, add(ROWS[0])])
    assert results(episode.agents[0])[2] == "Error: the table is already in use. To start another, set replace"
    assert episode.table() == State(episode, 0, 3).rewind().table() == Table((key, "Size", "Mayor"), kept)
    assert State(episode, 0, 2).rewind().table() == Table(TASK.gold.columns, ROWS[:1])
    write_jsonl(tmp_path / "episodes.jsonl", [episode])
    assert list(read_jsonl(tmp_path / "episodes.jsonl", Episode)) == [episode]


def test_the_planner_reads_a_finders_whole_report():
    report = "word " * 200 + "end."
    assert results(scripted(CREATE + FIND, finder=[report]).agents[0])[1].startswith(report)


@pytest.mark.parametrize(
    "broken",
    [
        parse_reply(add(*ROWS)[: add(*ROWS).index("west")]).calls[0],
        Call("add_rows", json.dumps({"rows": ROWS})[:-9], "the arguments are not valid JSON"),
        Call("", f"<function=add_rows>\n<parameter=rows>\n{json.dumps(ROWS, indent=1)[:-9]}", "it was cut off"),
    ],
)
def test_a_reply_that_is_cut_off_keeps_its_whole_rows(broken):
    class CutOff(Script):
        async def act(self, agent, seed, tool=""):
            if agent.role is Role.FINDER and len(agent.turns) == 1:
                return Turn(Reply(calls=(broken,)), "script", cut_off=True)
            return await super().act(agent, seed)

    episode = played(CutOff(planner=[CREATE + FIND], finder=[LIST]))
    assert episode.table().rows == ROWS[:2] and not episode.agents[1].turns[1].valid
    assert "Rome" in results(episode.agents[1])[1]


@pytest.mark.parametrize("wait", ["queue", "retry-after", "work"])
def test_waiting_for_a_rate_limit_does_not_use_up_the_time(wait, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    limiter, refusals = Limiter(str(tmp_path), 1000), [TransientError("429", 1.5)] * (wait == "retry-after")
    limiter.hold(1.5 * (wait == "queue"))

    async def attempt():
        if refusals:
            raise refusals.pop()
        await asyncio.sleep(60 * (wait == "work"))

    class Limited(Demonstrator):
        async def act(self, agent, seed, tool=""):
            await retried(attempt, 10, "the service", limiter)
            return await super().act(agent, seed)

    episode = played(Limited(TASK), seconds=1)
    assert (episode.score.success, episode.budgets_hit) == ((0, ("seconds",)) if wait == "work" else (1, ()))


def long_table(rows, listed):
    gold = Table(("Item", "Code", "Shelf"), tuple((f"item{n}x", f"c{n * 7}", f"s{n % 9}") for n in range(rows)))
    lines = [" | ".join(row if listed else row[:1]) for row in (gold.columns, *gold.rows)]
    pages = [Page(row[0], f"Code: {row[1]}\nShelf: {row[2]}") for row in gold.rows if not listed]
    task = Task("long", "train", "List the items.", ("Item",), gold, leads=Leads(("list",)))
    return task, [Page("list", "\n".join(lines)), *pages]


def test_budgets_follow_the_table_and_one_that_is_set_is_a_limit_that_gets_reported(capsys):
    task, pages = long_table(700, listed=False)
    free, held = demonstrated(task, pages), demonstrated(task, pages, subagents=64)
    assert (free.score.success, free.budgets_hit) == (1, ()) and free.searches > 256 and len(free.agents) > 65
    assert (len(held.agents), held.budgets_hit, answer_of(held).budgets_hit) == (65, ("subagents",), ["subagents"])
    print_summaries({"m": summarise([free, held], {"long": ""}, 0)}, "")
    assert "agents.subagents ran out in 1 of 2 episodes" in "".join(capsys.readouterr())
    assert [too_small(AgentsConfig(subagents=own), 700, 3) for own in (None, 64)] == [[], ["subagents"]]


def test_a_long_list_is_copied_part_by_part_in_replies_that_fit_with_no_filler():
    episode = demonstrated(*long_table(600, listed=True), student=ModelConfig(name="any", max_tokens=200))
    finders = episode.agents[1:]
    assert episode.score.success == 1 and {agent.role for agent in finders} == {Role.FINDER} and len(finders) > 2
    assert len(finders[0].turns) > 8 and max(len(str(turn.reply.calls)) for turn in finders[0].turns) < 600


def test_the_demonstrator_visits_only_as_many_pages_as_its_students_context_holds():
    pages = [PAGES[0], *(replace(page, text="It is old. " * 130 + page.text) for page in PAGES[1:])]
    students = [ModelConfig(name="any", context=context, max_tokens=256) for context in (1600, 8000)]
    episodes = [demonstrated(TASK, pages, own, system="lean", rows_per_filler=3, page_chars=1500) for own in students]
    tight, roomy = (sum(call.name == "visit" for turn in own.turns() for call in turn.reply.calls) for own in episodes)
    assert 0 < tight < roomy == 3 and episodes[1].score.success == 1


def test_the_demonstrator_finds_a_hidden_subject_first_and_marks_what_pages_lack():
    leads = Leads(("list",), hops=(Hop("oldest league", "Hansa"),), missing="/")
    task = replace(TASK, gold=Table(TASK.gold.columns, (("Oslo", "5", "/"), *ROWS[1:])), leads=leads)
    pages = [Page("Oslo", "Size: 5"), *PAGES[:1], *PAGES[2:]]
    episode = demonstrated(task, [*pages, Page("Hansa", "The oldest league.")])
    assert [turn.reply.calls[0].name for turn in episode.agents[0].turns[:2]] == ["search", "create_table"]
    assert episode.score.success == 1 and answer_of(episode).rows[0]["Side"].derived_from == "Oslo"
    assert demonstrated(task, pages).score.item_f1 == 0


def test_a_siblings_page_neither_sources_a_cell_nor_makes_it_a_misreading():
    task = replace(TASK, gold=Table(TASK.gold.columns, (ROWS[0], ("Rome", "5", "south"))))
    episode = scripted(filler=[search(["Oslo", "Rome"]), write(ROWS[0], ["Rome", None, "north"])], task=task)
    misses = blame(episode, task, asyncio.run(batched().grader.match(task, episode.table())))
    causes = {(miss.row[0], miss.column): miss.cause for miss in misses}
    assert (causes["Rome", "Size"], causes["Rome", "Side"]) == (Cause.PAGE, Cause.MISREAD)
    assert episode.log().behind(("Rome",), "Side").source == "" and answer_of(episode).rows[1]["Side"].value is None


@pytest.mark.parametrize(("rows", "filler"), [(2, write(*ROWS)), (1, call("write_cells", cells={"Size": "5"}))])
def test_a_caller_with_its_own_planner_gets_several_rows_filled_by_either_kind_of_filler(rows, filler):
    script = Script(filler=[search("Oslo") + search("Rome"), filler])
    retrieval = replace(batched(rows_per_filler=rows).retrieval, briefs={"filler": Brief("Fill.", (), "")})
    asked = Subagents(Policies(script, script), retrieval).fill_rows(
        "?", [{"Town": "Rome"}, {"Town": "Oslo"}], ["Size", "Side"]
    )
    sizes = [row["Size"].value if row else None for row in asyncio.run(asked)]
    assert sizes == ["9" if rows > 1 else None, "5"]


def test_every_choice_of_a_batched_episode_can_be_forked_back_to_the_same_table():
    episode, policies = demonstrated(TASK, PAGES), Demonstrator.policies(TASK)
    states = [state for state in choices(episode, TASK) if episode.agents[state.agent].assignment.strategy != "gaps"]
    assert {episode.agents[state.agent].role for state in states} == {Role.PLANNER, Role.FINDER, Role.FILLER}
    assert {asyncio.run(state.fork(TASK, policies, batched(), 0)).table() for state in states} == {TASK.gold}
    stopping = replace(policies, guide=State(episode, 2, 1).steer(Move.STOP))
    fork = asyncio.run(State(episode, 2, 1).fork(TASK, stopping, batched(), 0))
    assert (fork.agents[2].stop, fork.table()) == (Stop.TOLD, TASK.gold)
