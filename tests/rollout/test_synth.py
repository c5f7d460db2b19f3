"""Large tasks. Their gold is worked out again here, from the pages and the facts behind them."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from datetime import date, timedelta
from itertools import chain

import pytest
from helpers import chat_endpoint, play_script, rowcall

from rowcall.configs.errors import InputError
from rowcall.configs.model import ModelConfig
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.grounding import Grounding
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.formats import import_data
from rowcall.rollout.data.importers.listing import Listing, build, letters
from rowcall.rollout.data.profile import profile
from rowcall.rollout.data.tasks import Constraint, Leads, Task
from rowcall.rollout.episode import Role
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.search.corpus import Page
from rowcall.rollout.synth import synthesise
from rowcall.rollout.synth.formats import formats_for
from rowcall.rollout.synth.large import Made
from rowcall.rollout.synth.options import LARGE_KINDS, SMALL, Options, kinds_named
from rowcall.rollout.synth.rewording import keeps_the_facts
from rowcall.train.check import check_data

LAUNCHES = {f"Lumo{n}q": date(1990, 1, 1) + timedelta(37 * n) for n in range(420)}
FACTS = {
    lamp: {
        "Maker": f"Works {'abc'[n % 3]}x",
        "Weight": f"{3000 + 13 * (n * 29 % 420):,} g",
        "Launch": f"{day:%B} {day.day}, {day.year}",
        "Shade": "" if n % 11 == 0 and n < 200 else ("silk", "glass")[n % 2],
    }
    for n, (lamp, day) in enumerate(LAUNCHES.items())
}
OPTIONS = Options(kinds_named("large"), max_rows=45, tasks=72)


@pytest.fixture(scope="module")
def lamps(tmp_path_factory):
    rows = [(lamp, *(value or "N/A" for value in facts.values())) for lamp, facts in FACTS.items()]
    tables = [Table(("Lamp", *FACTS["Lumo0q"]), tuple(rows[at : at + 14])) for at in range(0, len(rows), 14)]
    listings = [Listing(f"Showroom {letters(n + 27)}", [table], missing="N/A") for n, table in enumerate(tables)]
    pages = [Page(lamp, " ".join(f"{k}: {v}." for k, v in facts.items() if v)) for lamp, facts in FACTS.items()]
    return Dataset.write(tmp_path_factory.mktemp("lamps"), *build(listings, pages))


@pytest.fixture(scope="module")
def made(lamps, tmp_path_factory):
    new = synthesise(lamps, OPTIONS)
    assert not any(new.skipped.values())
    return Dataset.write(tmp_path_factory.mktemp("made"), new.tasks, chain(lamps.pages(), new.pages))


def listed_rows(task, dataset):
    """Each lamp on the task's list pages, with what the pages give for it."""
    for title in task.leads.lists:
        lines = [[cell.strip() for cell in line.split("|")] for line in dataset.corpus.visit(title).text.splitlines()]
        header = next((line for line in lines if len(line) > 1), ["Lamp"])
        for cells in (dict(zip(header, line, strict=False)) for line in lines):
            if cells.get("Lamp") in FACTS:
                assert all(cells.get(name, "") in ("", value) for name, value in FACTS[cells["Lamp"]].items())
                yield title, FACTS[cells["Lamp"]] | cells


def meets(cells, constraint):
    if not constraint.bound:
        return (cells[constraint.column] == constraint.value) != constraint.negated
    own, limit = (int(re.sub(r"\D", "", text)) for text in (cells[constraint.column], constraint.value))
    return own > limit if constraint.bound == "above" else own < limit


def as_asked(task, cells, column):
    rule = next((rule for rule in task.leads.formats if column in rule), None)
    if not cells[column] or not rule:
        return cells[column] or task.leads.missing
    if column == "Weight":
        return re.sub(r"\D", "", cells[column])
    return format(LAUNCHES[cells["Lamp"]], "%Y-%m-%d" if "Y-M" in rule else "%Y/%m/%d" if "Y/M" in rule else "%Y")


def test_each_gold_follows_from_its_question_and_pages(made):
    assert {task.stratum for task in made.tasks.values()} == set(LARGE_KINDS)
    for task in made.tasks.values():
        leads, columns = task.leads, task.gold.columns
        kept = [own for own in listed_rows(task, made) if all(meets(own[1], rule) for rule in leads.constraints)]
        if task.key[0] != "Lamp":
            rows = [(title, *(as_asked(task, cells, name) for name in columns[1:])) for title, cells in kept]
        elif len(task.key) > 1:
            fields = [name for name in FACTS["Lumo0q"] if name in task.question]
            rows = [(cells["Lamp"], name, cells[name]) for _, cells in kept for name in fields]
        else:
            rows = [tuple(as_asked(task, cells, name) for name in columns) for _, cells in kept]
        assert sorted(rows) == sorted(task.gold.rows) and 20 <= len(rows) <= 45
        stated = [*columns, *leads.formats, leads.missing, *(rule.value for rule in leads.constraints)]
        assert all(part in task.question for part in stated) and "Lumo" not in task.question


def test_a_hidden_subject_is_described_by_a_value_that_only_it_has(made):
    hidden = [task for task in made.tasks.values() if task.stratum == "hidden"]
    for task in hidden:
        [hop] = task.leads.hops
        column, value = hop.query.split(" ", 1)
        assert [lamp for lamp, facts in FACTS.items() if facts[column] == value] == [hop.finds]
        assert value in task.question and hop.finds in task.leads.lists[0]
    assert hidden


def test_a_format_rule_is_scored(made):
    task = next(task for task in made.tasks.values() if "Weight" in task.rules)
    row, at = task.gold.rows[0], task.gold.columns.index("Weight")
    assert task.matcher.is_right(0, at, row[at]) and not task.matcher.is_right(0, at, f"{int(row[at]):,} g")


def test_a_lamps_own_page_grounds_a_row_whose_key_also_has_its_list(made):
    task = next(task for task in made.tasks.values() if task.key[0] != "Lamp")
    episode = play_script(made, Demonstrator(task), task, system="table-as-search")
    grounding, (first, second) = Grounding(episode), (row[:2] for row in task.gold.rows[:2])
    filler = next(write.agent for write in episode.writes if write.row == first and write.column not in task.key)
    assert grounding.basis(filler, first, "Weight", FACTS[first[1]]["Weight"]).quoted
    other = grounding.basis(filler, first, "Weight", FACTS[second[1]]["Weight"])
    assert not (other and other.quoted)


def test_distractors_are_found_beside_the_list_and_name_other_rows(made):
    task = next(task for task in made.tasks.values() if task.stratum == "distractor" and len(task.leads.lists) == 1)
    best, *others = (hit.page for hit in made.corpus.search(task.leads.lists[0], 3))
    assert best.title == task.leads.lists[0]
    assert all(page.title.startswith(best.title) and set(page.text.split()) - set(best.text.split()) for page in others)


def test_tasks_that_share_a_row_share_a_split_and_a_family(lamps):
    new, places = synthesise(lamps, Options(("wide", "long"), max_rows=45)), defaultdict(set)
    for task in new.tasks:
        for lamp, *_ in task.gold.rows:
            places[lamp].add((task.split, task.family))
    assert {len(own) for own in places.values()} == {1}
    assert all(split == task.split for task in lamps.tasks.values() for split, _ in places[task.gold.rows[0][0]])
    assert len({task.family for task in new.tasks}) > 5


def test_the_demonstrator_sends_no_filler_where_a_page_has_the_values(made):
    for task in made.tasks.values():
        if task.stratum in ("table", "long"):
            episode = play_script(made, Demonstrator(task), task, system="table-as-search")
            fillers = sum(agent.role is Role.FILLER for agent in episode.agents)
            copied = set(task.gold.columns[1:]) <= set(task.leads.listed)
            assert episode.score.success and (fillers == 0 if copied else 0 < fillers <= len(task.gold.rows) / 5)


def test_the_small_size_needs_a_page_for_each_row(lamps, tmp_path):
    result = json.loads(
        rowcall("data", "synth", lamps.folder, "--out", tmp_path, "--small", "--tasks=9", "--json").stdout
    )
    assert result["kinds"] == {"long": 9}
    small = Dataset(tmp_path)
    for task in small.tasks.values():
        assert 20 <= len(task.gold.rows) <= 24 and len(task.gold.columns) <= 3
        assert small.corpus.visit(task.leads.lists[0]).text.split() == [row[0] for row in task.gold.rows]
        assert (
            task.question
            == f'Make a table of "{task.leads.lists[0]}" with the columns {" | ".join(task.gold.columns)}.'
        )
    assert synthesise(lamps, replace(SMALL, tasks=9)).tasks == list(small.tasks.values())


@pytest.mark.parametrize(
    ("values", "spelled"),
    [
        (["1,200 km", "0.5 km"], [["1200", "0.5"]]),
        (["43.772 million", "245,300"], [["43772000", "245300"]]),
        (
            ["March 5, 2020", "2021年1月9日"],
            [["2020-03-05", "2021-01-09"], ["2020/03/05", "2021/01/09"], ["2020", "2021"]],
        ),
        (["1 km", "2 miles"], []),
        (["03/04/2020"], []),
        (["March 2020"], []),
        (["1st", "2nd"], []),
        (["1990", "2001"], []),
    ],
)
def test_only_values_with_one_reading_get_a_format(values, spelled):
    assert [list(own.values.values()) for own in formats_for(values)] == spelled


@pytest.mark.parametrize(
    ("question", "kept"),
    [
        ('For my shop: list "Hall", Lamp | Maker. Keep those over 5 kg.', True),
        ('List "Hall", Lamp | Maker. Keep those under 5 kg.', False),
        ('List "Hall", Lamp | Maker, as of 2020. Keep those over 5 kg.', False),
        ('List "Hall", such as Alder, Lamp | Maker. Keep those over 5 kg.', False),
        ('请列出 "Hall", Lamp | Maker. Keep those over 5 kg.', False),
    ],
)
def test_a_rewording_has_to_keep_the_facts(question, kept):
    fixed = ('"Hall"', "Lamp | Maker", "Keep those over 5 kg.")
    task = Task("t", "train", " ".join(fixed), ("Lamp",), Table(("Lamp", "Maker"), (("Alder", "Acme"),)))
    assert keeps_the_facts(Made(task, (), fixed), question) == kept


@pytest.mark.parametrize("verdict", ["Yes.", "no"])
def test_a_teacher_rewords_only_what_it_finds_unchanged(lamps, verdict):
    options = replace(SMALL, tasks=1)
    [old] = synthesise(lamps, options).tasks
    rewritten = f"<think>Hm.</think>Hello. {old.question}"
    with chat_endpoint(lambda asked: verdict if asked.startswith("A: ") else rewritten) as (teacher, _):
        new = synthesise(lamps, options, ModelConfig(**teacher))
    assert new.tasks == [replace(old, question=f"Hello. {old.question}") if verdict == "Yes." else old]
    assert new.skipped["rewordings that failed their check"] == (verdict == "no")


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"kinds": ("hiden",)}, "hidden"), ({"min_rows": 300}, "--max-rows"), ({"min_rows": 400, "max_rows": 500}, "400")],
)
def test_impossible_options_are_refused(lamps, fields, message):
    with pytest.raises(InputError, match=message):
        synthesise(lamps, Options(**{"kinds": ("long",)} | fields))


def test_nothing_is_made_of_a_benchmark_or_worded_like_one(upstream, made, tmp_path):
    benchmark = Dataset.write(tmp_path, import_data("deepwidesearch", str(upstream / "deepwidesearch")).tasks, [])
    with pytest.raises(InputError, match="for testing only"):
        synthesise(benchmark)
    with pytest.raises(InputError, match="no train tasks"):
        benchmark.split("train")
    theirs = "".join(task.question for task in benchmark.tasks.values())
    theirs += (upstream / "widesearch/widesearch.jsonl").read_text()
    sentences = {own.strip() for task in made.tasks.values() for own in re.split("[.?。？]", task.question)}
    assert not [own for own in sentences if len(own.encode()) > 20 and own in theirs]


def test_a_task_without_the_new_leads_is_stored_as_before(tmp_path):
    leads = Leads(("list",), constraints=(Constraint("A", "1"),))
    Dataset.write(tmp_path, [Task("t", "train", "?", answers=("a",), leads=leads)], [])
    stored = json.loads((tmp_path / "tasks.jsonl").read_text())["leads"]
    assert list(stored) == ["lists", "page_per_cell", "constraints", "candidates"]
    assert stored["constraints"] == [{"column": "A", "value": "1", "negated": False}]


def test_check_compares_with_a_benchmark_and_names_what_cannot_be_finished(made, configure, tmp_path):
    def task(id, rows, question, key):
        return Task(id, "test", question, key, Table(("A", "B", "C"), tuple((f"x{n}", "1", "NA") for n in range(rows))))

    tasks = [task("small", 4, "Dates as YYYY.", ("A", "B")), task("large", 300, "请列出全部条目。", ("A",))]
    check = check_data(made.folder, [Dataset.write(tmp_path / "bench", tasks, []).folder], None)
    own, theirs = check.profiles
    assert (theirs.name, theirs.median_rows, theirs.most_rows, theirs.most_columns) == ("bench", 152, 300, 3)
    assert list(theirs.sizes.values()) == [0.5, 0, 0, 0.5]
    assert list(theirs.kinds.values()) == [0, 0.5, 0, 1, 0.5, 0.5, None, None, None]
    assert own == profile(own.name, made.split("train")) and [k for k, v in own.kinds.items() if not v] == [
        "short answer"
    ]
    assert not check.unfinishable
    tight = check_data(tmp_path / "bench", [], configure("agents.searches=100", "agents.subagents=500"))
    assert [(own.task, own.settings) for own in tight.unfinishable] == [("large", ["searches"])]
