from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowcall.rewards.score import Score, score_table
from rowcall.rewards.table import Table, shows

GOLD = [("ab", "x"), ("cd", "y"), ("ef", "z")]


def score(answer, gold=GOLD, columns=("k", "v")):
    return score_table(Table(("k", "v", "w")[: len(gold[0])], tuple(gold)), ["k"], Table(columns, tuple(answer)))


def test_the_formulas_on_a_worked_example():
    result = score([("ab", "x"), ("cd", "wrong"), ("gh", "x"), ("ij", None)])
    assert astuple(result) == pytest.approx((0, 1 / 4, 1 / 3, 2 / 7, 3 / 8, 3 / 6, 3 / 7, 2 / 4, 2 / 3, 4 / 7))


def test_order_case_and_spacing_do_not_matter():
    assert set(astuple(score([("Z", "**E F**"), ("y", "ｃｄ"), ("x ", "AB")], columns=("V", " k")))) == {1.0}


@pytest.mark.parametrize("columns", [("k", "other"), ("k", "k")])
def test_wrong_columns_score_nothing(columns):
    assert score(GOLD, columns=columns) == Score()


def test_a_right_row_ten_times_is_one_match():
    result = score([(key, "x") for key in ("ab", "Ab", "AB", "a b", "*ab*") * 2])
    assert (result.item_recall, result.item_precision) == pytest.approx((1 / 3, 1 / 10))


def test_guessing_twice_is_matched_at_its_worst():
    assert score([("ab", "x"), ("ab", "wrong")]).row_f1 == 0


def test_a_pending_cell_does_not_match_an_empty_one():
    assert score([("ab", None)], gold=[("ab", "")]).item_f1 == 0.5


cells = st.sampled_from("abc")
tables = st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=7)
WIDE = ("k", "v", "w")


@given(tables)
def test_gold_scores_one_against_itself_even_with_repeated_keys(gold):
    assert set(astuple(score(gold[::-1], gold, WIDE))) == {1.0}


@given(tables, tables, st.randoms())
def test_scores_are_fractions_and_ignore_order(gold, answer, random):
    result = score(answer, gold, WIDE)
    assert all(0 <= value <= 1 for value in astuple(result))
    assert score(random.sample(answer, len(answer)), random.sample(gold, len(gold)), WIDE) == result


@given(tables.map(lambda rows: sorted(set(rows))), tables, st.data())
def test_repeating_or_inventing_a_row_never_raises_a_score(gold, answer, data):
    extra = data.draw(st.sampled_from([*answer, ("invented", "a", "a")]))
    before, after = score(answer, gold, WIDE), score([*answer, extra], gold, WIDE)
    assert all(new <= old for old, new in zip(astuple(before), astuple(after), strict=True))


@pytest.mark.parametrize(
    ("text", "value", "shown"),
    [
        ("born in 1957.", "1957", True),
        ("born in 1957.", "5", False),
        ("grew by 5.2%", "5", False),
        ("12,500 km", "500 km", False),
        ("Canada", "Ada", False),
        ("Canada and  ADA", "Ada", True),
        ("首都是北京市", "北京", True),
        ("anything", " ", False),
    ],
)
def test_a_page_shows_a_value_only_whole(text, value, shown):
    assert shows(text, value) is shown
