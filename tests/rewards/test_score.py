import asyncio
import json
from dataclasses import astuple

import pytest
from helpers import rowcall
from hypothesis import given
from hypothesis import strategies as st

from rowcall.rewards.scorer.cells import Rule
from rowcall.rewards.scorer.markdown import table_in, write_table
from rowcall.rewards.scorer.score import Score
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.importers.widesearch import read_specs
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.scoring.grading import Grader
from rowcall.rollout.scoring.responses import submission

GOLD = [("ab", "x"), ("cd", "y"), ("ef", "z")]
PERFECT = "| k | v |\n|---|---|\n| ab | x |\n| cd | y |\n| ef | z |"
FENCED = f"```markdown\n{PERFECT}\n```"
DRAFT = "```markdown\n| k | v |\n|---|---|\n| ab | no |\n```"


def task_of(gold, key=("k",), rules=None, **fields):
    return Task("t", "test", "?", key, Table(("k", "v", "w")[: len(gold[0])], tuple(gold)), rules or {}, **fields)


def score(answer, gold=GOLD, columns=("k", "v"), **task):
    return asyncio.run(Grader().score(task_of(gold, **task), Table(columns, tuple(answer))))


def score_text(response, **fields):
    task = task_of(GOLD, **fields)
    return asyncio.run(Grader().score(task, *submission(task, response)))


def fractions(result):
    return astuple(result)[:10]


def test_the_formulas_on_a_worked_example():
    result = score([("ab", "x"), ("cd", "wrong"), ("gh", "x"), ("ij", None)])
    assert fractions(result) == pytest.approx((0, 1 / 4, 1 / 3, 2 / 7, 3 / 8, 3 / 6, 3 / 7, 2 / 4, 2 / 3, 4 / 7))
    assert result.unjudged == 3


def test_order_case_and_spacing_do_not_matter():
    assert set(fractions(score([("Z", "**E F**"), ("y", "ｃｄ"), ("x ", "AB")], columns=("V (unit)", " k_")))) == {1.0}


@pytest.mark.parametrize("columns", [("k", "other"), ("k", "k")])
def test_wrong_columns_score_nothing(columns):
    assert not any(fractions(score(GOLD, columns=columns)))


def test_a_right_row_ten_times_is_one_match():
    result = score([(key, "x") for key in ("ab", "Ab", "AB", "a b", "*ab*") * 2])
    assert (result.item_recall, result.item_precision) == pytest.approx((1 / 3, 1 / 10))


def test_guessing_twice_is_matched_at_its_worst_however_the_key_is_spelled():
    assert score([("1000", "x"), ("1,000", "wrong")], gold=[("1000", "x")]).row_f1 == 0


def test_a_pending_cell_does_not_match_an_empty_one():
    assert score([("ab", None)], gold=[("ab", "")]).item_f1 == 0.5


def test_one_missing_year_costs_one_row():
    years = [("ab", "1990"), ("cd", "1991"), ("ef", "1992")]
    assert score([*years[:2], ("ef", "N/A")], years).row_f1 == pytest.approx(2 / 3)


def test_a_number_among_titles_does_not_blank_the_titles():
    films = [("ab", "1917"), ("cd", "Dune"), ("ef", "Alien")]
    assert score([films[0], ("cd", "Heat"), ("ef", "Jaws")], films).row_f1 == pytest.approx(1 / 3)


def test_a_key_of_two_columns_is_read_by_value_but_without_tolerance():
    gold = [("Oslo", "2020-03-05", "a"), ("Oslo", "2020-03-06", "b")]
    answer = [("oslo", "6 March 2020", "b"), ("Oslo", "2020-03-07", "a")]
    result = score(answer, gold, ("k", "v", "w"), key=("k", "v"), rules={"v": Rule(("date_near",))})
    assert (result.column_f1, result.row_f1) == (0.5, 0.5)


def test_a_year_is_one_key_in_english_and_chinese():
    assert score([("2020年", "x")], gold=[("2020", "x")]).success == 1


def test_keys_that_gold_tells_apart_stay_apart():
    gold = [("1.1", "x"), ("1.10", "y")]
    assert (score(gold, gold).row_f1, score([("1.1", "y"), ("1.10", "x")], gold).row_f1) == (1, 0)


def test_a_relative_tolerance_does_not_apply_to_years():
    def right(column):
        gold, rules = Table(("k", column), (("a", "2020"),)), {column: Rule(("number_near",), criterion=0.05)}
        task = Task("t", "test", "?", ("k",), gold, rules)
        return asyncio.run(Grader().score(task, Table(gold.columns, (("a", "1950"),)))).success

    assert [right(column) for column in ("Release year", "出生年份", "Price")] == [0, 0, 1]


@pytest.mark.parametrize(
    ("response", "row_f1"),
    [
        (f"<think>{DRAFT}</think>{FENCED}", 1),
        (f"{DRAFT}</think>{FENCED}", 1),
        (f"<think>{FENCED}", 0),
        (f"{FENCED}\n{DRAFT}", 1),
        (f"Either a | b will do.\n{PERFECT}\nThat is all.", 1),
        (f"```markdown{PERFECT}```", 1),
        (f"```\n{PERFECT}\n```".replace("\n", "\r\n"), 1),
        (FENCED.replace("| cd", "\n| k | v |\n|:-:|:-:|\n| cd"), 1),
        (FENCED.replace("---", " --- ").replace(" ", "\u00a0"), 1),
        (PERFECT.replace("| cd", "\n| cd"), 1),
        ("k | v\n--- | ---\nab | x\ncd | y\nef | z", 1),
        ("| | k | v |\n|-|-|-|\n|0| ab | x |\n|1| cd | y |\n|2| ef | z |", 1),
        (FENCED.replace(" y ", r" y \| q "), 2 / 3),
        (FENCED.replace(" y ", " y | q "), 2 / 3),
        (FENCED.replace(" y ", ' "y and '), 2 / 3),
        (FENCED.replace(" y |", ""), 2 / 3),
        ("I could not find it.", 0),
        ("", 0),
    ],
)
def test_the_table_that_a_response_gives(response, row_f1):
    assert score_text(response).row_f1 == pytest.approx(row_f1)


def test_a_deep_wide_task_is_scored_on_its_last_table():
    assert score_text(f"{DRAFT}\n{FENCED}", entities=("letters",)) == Score(*[1.0] * 10)


words = st.text(st.sampled_from('ab|\\`<>/ "-*&思'), min_size=1) | st.sampled_from(["<think>", "```", "<br>"])


@given(st.lists(st.tuples(words, words), min_size=1, max_size=4))
def test_a_written_table_reads_back_the_same(rows):
    table = Table(("k", "v"), tuple((f"row {one}".strip(), " ".join(two.split())) for one, two in rows))
    tidy = Table(table.columns, tuple((" ".join(one.split()), two) for one, two in table.rows))
    assert table_in(write_table(table)) == tidy


VALUES = "a", "A", "b", "1000", "1,000", "1020", "1 km", "2020-03-05", "5 March 2020", "2020-03-20", "", "N/A"
cells = st.sampled_from(VALUES)
tables = st.lists(st.tuples(st.sampled_from(VALUES[:5]), cells, cells), min_size=1, max_size=7)
metrics = "same", "exact_match", "in_match", "url_match", "date_near", "llm_judge"
rule = st.sampled_from([*(Rule((metric,)) for metric in metrics), Rule(("number_near",), criterion=0.05)])
rule_sets = st.fixed_dictionaries({"k": rule, "v": rule, "w": rule})
WIDE = ("k", "v", "w")


def never_higher(before, after):
    return all(new <= old for old, new in zip(fractions(before), fractions(after), strict=True))


@given(tables, rule_sets)
def test_gold_scores_one_against_itself_even_with_repeated_keys(gold, rules):
    assert set(fractions(score(gold[::-1], gold, WIDE, rules=rules))) == {1.0}


@given(tables, tables, rule_sets, st.randoms())
def test_scores_are_fractions_and_ignore_order(gold, answer, rules, random):
    result = score(answer, gold, WIDE, rules=rules)
    assert all(0 <= value <= 1 for value in fractions(result))
    turned = [row[::-1] for row in random.sample(answer, len(answer))]
    assert fractions(score(turned, random.sample(gold, len(gold)), WIDE[::-1], rules=rules)) == fractions(result)


@given(tables, tables, rule_sets, st.data())
def test_repeating_or_inventing_a_row_never_raises_a_score(gold, answer, rules, data):
    # Where gold itself holds a row twice, a second copy is a right answer.
    gold = list({(row[0].lower(), rules["v"].identity(row[1])): row for row in gold}.values())
    extra = data.draw(st.sampled_from([*answer, ("invented", "a", "a")]))
    repeated = tuple(data.draw(st.sampled_from([cell, cell.upper(), f"**{cell}**"])) for cell in extra)
    before = score(answer, gold, WIDE, rules=rules)
    assert never_higher(before, score([*answer, repeated], gold, WIDE, rules=rules))


@given(tables, rule_sets, st.data())
def test_hedging_a_cell_never_raises_a_score(gold, rules, data):
    gold = list({row[0].lower().replace(",", ""): row for row in gold}.values())
    answer = [[data.draw(st.sampled_from([cell, "7"])) for cell in row] for row in gold]
    before = score(map(tuple, answer), gold, WIDE, rules=rules)
    row, at = data.draw(st.integers(0, len(gold) - 1)), data.draw(st.integers(0, 2))
    form = data.draw(st.sampled_from(["{} or {}", "{}或{}", "{} / {}", "{}, {}", "{} (or {})", "either {} or {}"]))
    right = gold[row][at] if gold[row][at] not in ("", "N/A") else "8"
    answer[row][at] = form.format(*data.draw(st.permutations([right, "1999"])))
    assert never_higher(before, score(map(tuple, answer), gold, WIDE, rules=rules))


@given(st.text(max_size=30) | st.text(st.sampled_from("0123456789.,-/e 年月日万亿点十%$:mar"), max_size=14), rule)
def test_no_text_breaks_a_rule(text, rule):
    assert rule.decide(text, text) is True
    for other in VALUES:
        assert {rule.decide(text, other), rule.decide(other, text)} <= {True, False, None}
    hash(rule.identity(text))


@pytest.fixture(scope="module")
def deepwidesearch(upstream, tmp_path_factory):
    out = tmp_path_factory.mktemp("deepwidesearch")
    assert rowcall("data", "import", "deepwidesearch", upstream / "deepwidesearch", "--out", out).returncode == 0
    return Dataset(out)


def test_every_deepwidesearch_table_scores_one_against_itself(deepwidesearch):
    assert len(deepwidesearch.split("test")) == 220
    for task in deepwidesearch.tasks.values():
        assert task.entities and not task.entities[0].startswith(("{", "`"))
        result = asyncio.run(Grader().score(task, *submission(task, write_table(task.gold))))
        assert set(fractions(result)) == {1.0}, task.id


def test_every_widesearch_spec_loads(upstream):
    specs = [spec.evaluation for _, spec in read_specs(upstream / "widesearch")]
    assert len(specs) == 200
    assert all(set(spec.unique_columns) <= set(spec.required) == set(spec.eval_pipeline) for spec in specs)


def test_the_official_scorers_results_are_reproduced(deepwidesearch, upstream):
    path = upstream / "scoring" / "cases.jsonl"
    report = json.loads(rowcall("score", "--data", deepwidesearch.folder, "--responses", path, "--json").stdout)
    cases = [json.loads(line) for line in path.read_text().split("\n") if line]
    assert len(cases) == 276
    for case, result in zip(cases, report["results"], strict=True):
        assert (result["instance_id"], result["trial_idx"]) == (case["instance_id"], case["trial_idx"])
        assert {name: result[name] for name in case["expected"]} == pytest.approx(case["expected"], abs=1e-6)
    assert "the entity check was skipped for 276 answers" in " ".join(report["notes"])


@pytest.mark.parametrize("unit", ["一亿", ", ", "\n", "|\n\n", "<think>", "<answer>", "[1]", "9", "\\"])
def test_a_model_stuck_in_a_loop_scores_nothing(unit):
    rules = {"v": Rule(("number_near",))}
    for text in (unit * 600, unit * 50_000):
        assert score([("ab", text), (text, "x")], rules=rules).row_f1 == score_text(text).item_f1 == 0
        deep = Task("t", "test", "?", answers=("x",))
        assert asyncio.run(Grader().score(deep, *submission(deep, text))).success == 0
