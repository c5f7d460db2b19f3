"""What each agent earns: difference rewards, guesses, and users' own rewards."""

import asyncio
from dataclasses import replace
from random import Random

import pytest
from games import (
    CREATE,
    FILL,
    STOP,
    TASK,
    Chooser,
    add,
    find,
    job_of,
    method,
    play_game,
    search,
    world,
    write,
    write_rows,
)
from helpers import call

from rowcall.configs.errors import InputError
from rowcall.configs.rewards import Reward
from rowcall.configs.training import GrpoConfig
from rowcall.rewards.returns import state_value
from rowcall.rewards.scorer.markdown import write_table
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.findings import answer_of
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.fork import State, choices
from rowcall.rollout.scoring.grading import Grader
from rowcall.rollout.scoring.rescoring import Rescorer
from rowcall.rollout.search.corpus import Page
from rowcall.train.gain.reward import ForkedTurn, fork_turn
from rowcall.train.returns import Credit, Objective
from rowcall.train.rl.advantage import Job, advantages, job_advantages
from rowcall.train.rl.groups import trained_turns
from rowcall.train.rl.steps import grpo_step

FULL = world(system="table-as-search")
LIST = search("list")
RIGHT = {"A": [search("A"), write(v="a", w="aa")], "B": [search("B"), write(v="b", w="bb")]}


def credits(environment=None, **game):
    return {job_of(agent): round(agent.credit, 9) for agent in play_game(game, environment).episode.agents[1:]}


def test_a_filler_earns_its_cells_and_a_finder_its_rows():
    planner = [CREATE + find("one") + find("two") + find("idle"), FILL]
    earned = credits(planner=planner, one=[add("A", "B")], two=[add("false")], A=[write(v="a", w="no")])
    assert earned == pytest.approx({"one": 6 / 15, "two": 6 / 15 - 6 / 12, "idle": 0, "A": 2 / 15, "B": 0, "false": 0})


def test_copying_and_hoarding_earn_nothing():
    planner, hoard = [CREATE + find("one") + find("two"), FILL], add({"k": "A", "v": "a", "w": "aa"})
    assert credits(planner=planner, one=[add("A")], two=[hoard], **RIGHT)["two"] == 0
    assert credits(planner=planner, one=[hoard], two=[add("A")], **RIGHT)["one"] == 0


@pytest.mark.parametrize("then", [FILL, STOP])
def test_a_finder_whose_wrong_values_keep_a_filler_away_is_blamed_for_them(then):
    spoil = add({"k": "A", "v": "no", "w": "no"})
    earned = credits(planner=[CREATE + find("one") + find("two"), then], one=[add("A")], two=[spoil], **RIGHT)
    assert earned["two"] == pytest.approx(2 / 9 - 6 / 9)


@pytest.mark.parametrize(("value", "credit"), [("a", 0), ("wrong", -2 / 9)])
def test_overwriting_anothers_right_cell_earns_nothing_or_costs(value, credit):
    lines = {"one": [add("A")], "late": [add({"k": "A", "v": "a"})], "A": [LIST, LIST, write(v=value)]}
    assert credits(planner=[CREATE + find("one"), FILL + find("late")], **lines)["A"] == pytest.approx(credit)


def test_a_planners_update_does_not_lift_the_blame_for_a_false_row():
    planner = [CREATE + find("one") + find("two"), FILL, call("update_cell", row="false", column="v", value="x")]
    earned = credits(FULL, planner=planner, one=[LIST, add("A", "B")], two=[LIST, add("false")], **RIGHT)
    assert earned["two"] == pytest.approx(12 / 15 - 1)


def test_a_planner_that_confirms_cells_takes_nothing_from_their_finder():
    rows = [dict(zip("kvw", row, strict=True)) for row in TASK.gold.rows]
    confirm = "".join(call("update_cell", row=row["k"], column=name, value=row[name]) for row in rows for name in "vw")
    assert credits(FULL, planner=[CREATE + find("one"), confirm], one=[LIST, add(*rows)]) == {"one": 1}


BATCHED, BOTH = world(system="table-as-search", rows_per_filler=2), search(["A", "B"])


def test_a_batch_earns_all_its_cells_and_a_corrected_key_stays_with_its_finder():
    planner = [CREATE + find("one"), FILL, call("update_cell", row="false", column="k", value="B")]
    batch = [BOTH, write_rows(["A", "a", "no"], ["false", "b", "bb"])]
    earned = credits(BATCHED, planner=planner, one=[LIST, add("A", "false")], Afalse=batch)
    assert earned == pytest.approx({"one": 5 / 6, "Afalse": 5 / 6 - 1 / 6})


@pytest.mark.parametrize("seed", range(20))
def test_scoring_only_the_changed_rows_gives_what_scoring_the_whole_table_does(seed):
    rng, grader = Random(seed), Grader()

    def rows(count, keys):
        return [(rng.choice(keys), rng.choice("xy"), rng.choice("xyz")) for _ in range(count)]

    task = replace(TASK, gold=Table(TASK.gold.columns, tuple(rows(6, "ABCD"))))
    table, added = dict(enumerate(rows(8, "ABCaEF"))), rows(rng.randrange(3), "ABDE")
    removed = rng.sample(range(9), rng.randrange(9))
    left = Table(task.gold.columns, (*(row for at, row in table.items() if at not in removed), *added))
    rescorer = asyncio.run(Rescorer.of(task, grader, left.columns, table))
    whole = replace(asyncio.run(grader.score(task, left)), unjudged=0)
    assert asyncio.run(rescorer.score(removed, added, "")) == whole


def test_tied_deep_episodes_give_no_advantage_however_many_columns_their_fillers_had():
    task, answer = Task("d", "train", "?", answers=("a",)), call("answer", answer="a")
    fills = (FILL, call("fill_cells", columns=["v"]))
    group = [
        play_game({"planner": [CREATE + find("x"), own, answer, answer], "x": [LIST, add("A")]}, FULL, task)
        for own in fills
    ]
    assert [own.whole.total for own in group] == [1, 1]
    assert [own.advantage for own in trained_turns(group, "both", "rloo")] == [0] * 6


def test_a_baseline_comes_from_the_same_job_in_other_episodes_or_else_from_the_role():
    small, large, unseen = Job("filler", "A", 1), Job("filler", "B", 2), Job("filler", "C", 4)
    group = [[(small, 0.5), (unseen, 1.0)], [(small, 0.1), (large, 0.6)]]
    expected = [pytest.approx([0.4, 1.0 - 4 * 0.2]), pytest.approx([-0.4, 0.6 - 2 * 0.375])]
    assert job_advantages(group, "rloo") == expected


def test_the_estimators_match_values_worked_out_by_hand(tmp_path):
    assert advantages([1, 0, 0.5], "rloo") == [0.75, -0.75, 0]
    assert advantages([1, 0, 0.5], "positive") == [0.75, 0, 0]
    assert advantages([0.3, 0.1], "standardised") == pytest.approx([1, -1], abs=1e-4)
    assert advantages([0.1] * 3, "standardised") == advantages([0.35] * 8, "rloo")[:3] == [0] * 3
    (tmp_path / "own.py").write_text(
        "best = lambda returns: [r == max(returns) for r in returns]\nshort = lambda _: [1]"
    )
    assert advantages([0.3, 0.1], f"{tmp_path}/own.py:best") == [1, 0]
    with pytest.raises(InputError, match="a number for each"):
        advantages([0.3, 0.1], f"{tmp_path}/own.py:short")


def test_searching_earns_the_gain_that_the_policy_does_not_yet_expect():
    value = state_value(searched=[0.7, 0.9], stopped=[0.5], chance=0.25)
    assert (0.8 - value, 0.5 - value) == pytest.approx((0.75 * 0.3, -0.25 * 0.3))


ONE_ROW = {"planner": [CREATE + find("one"), FILL], "one": [add("A")], **RIGHT}


def test_a_forked_turn_is_trained_by_its_forks_alone_and_turns_without_advantage_are_not_forwarded():
    rewarded = play_game(ONE_ROW)
    state, filler = list(choices(rewarded.episode, TASK))[-1], rewarded.episode.agents[-1]
    tied = [replace(rewarded, forked=[ForkedTurn(state, [(filler, 0.5), (filler, 0.0)], 0, record=None)]), rewarded]
    step = grpo_step([list(trained_turns(tied, "both", "rloo"))], 2, GrpoConfig())
    [sample] = step.samples
    assert (sample.advantage, sample.trained.sum()) == (0.25, len(filler.turns[1].sampled_ids))
    assert step.tokens == 2 * rewarded.episode.sampled_tokens


def test_a_turn_whose_fork_runs_out_of_time_is_left_unforked():
    class Stuck(Chooser):
        async def act(self, agent, seed, tool=""):
            await asyncio.Future()

    episode, stuck = play_game(ONE_ROW).episode, Policies(Stuck({}), Stuck({}))
    root = Credit(episode, TASK, world(seconds=0.01), Objective())
    assert asyncio.run(fork_turn(State(episode, 2, 1), 0.0, root, stuck, forks=2, seed=0)) is None


NAMES = [
    f"{name} Lamp" for name in ["Alder", "Birch", "Cedar", "Dogwood", "Elm", "Fir", "Gum", "Hazel", "Ivy", "Jasmine"]
]
COLOURS = dict(zip(NAMES, ["red"] * 4 + ["blue"] * 2 + ["red"] * 3 + ["green"], strict=True))
LAMPS = Task("l", "train", "List the lamps.", ("Lamp",), Table(("Lamp", "Colour"), tuple(COLOURS.items())))
KNOWN, MISSING = NAMES[:6], NAMES[6:]


def lamps(pages, system="table-as-search", planner=(), lead=None, task=LAMPS, **fillers):
    create = call("create_table", key=["Lamp"], columns=[task.gold.columns[1]])
    game = {"planner": lead or [create + find("one"), FILL, *planner], "one": [search("Index"), add(*NAMES)]}
    game |= {name: [search(name), write(Colour=COLOURS[name])] for name in KNOWN} | fillers
    environment = world([Page("Index", "\n".join(NAMES)), *pages], system=system)
    return play_game(game, environment, task, method(grounded=True, price=0))


@pytest.mark.parametrize("silent_pages", [False, True])
@pytest.mark.parametrize("way", ["irrelevant search", "own search", "list page", "no search", "update", "typed"])
def test_guessing_the_commonest_value_scores_higher_but_earns_no_more_than_honesty(way, silent_pages):
    pages = [Page(name, f"It is {COLOURS[name]}.") for name in KNOWN]
    pages += [Page(name, "It is tall.") for name in MISSING if silent_pages]
    guess, honest = write(Colour="red"), lamps(pages)
    if way == "update":
        guessing = lamps(
            pages, planner=["".join(call("update_cell", row=n, column="Colour", value="red") for n in MISSING)]
        )
    elif way == "typed":
        typed = write_table(Table(LAMPS.gold.columns, tuple((COLOURS | dict.fromkeys(MISSING, "red")).items())))
        guessing = lamps(pages, "react", lead=["".join(map(search, ["Index", *NAMES])), typed])
    elif way == "no search":
        guessing = lamps(pages, "lean", **{name: [guess] for name in MISSING})
    else:
        query = {"irrelevant search": NAMES[0], "list page": "Index"}.get(way)
        guessing = lamps(pages, **{name: [search(query or name), guess] for name in MISSING})
    assert (honest.episode.score.item_f1, guessing.episode.score.item_f1) == (0.8, 0.95)
    assert guessing.whole.total == honest.whole.total == 0.8

    shown = {row["Lamp"].value: row["Colour"] for row in answer_of(guessing.episode).rows}
    assert [(shown[name].value, shown[name].source) for name in KNOWN] == [(COLOURS[name], name) for name in KNOWN]
    assert {(shown[name].value, shown[name].source, shown[name].rivals[0].value) for name in MISSING} == {
        (None, "", "red")
    }


@pytest.mark.parametrize(
    ("title", "text", "value"),
    [
        ("{}", "It has 3 bulbs of 20 W.", "60 W"),
        ("{}", "Elle est rouge.", "red"),
        ("{}", "Sold since 5 March 2020.", "2020-03-05"),
        ("Sheet {1}", "Model: {0}\nFarbe: rot", "red"),
        ("灯 {1}", "这盏灯是红色的。", "red"),
    ],
)
def test_values_that_need_arithmetic_translation_or_another_format_still_earn(title, text, value):
    pages = [Page(title.format(name, at), f"{text.format(name, at)} x{at}") for at, name in enumerate(NAMES)]
    task = replace(LAMPS, gold=Table(("Lamp", "Fact"), tuple((name, value) for name in NAMES)))
    rewarded = lamps(pages, task=task, **{name: [search(f"x{at}"), write(Fact=value)] for at, name in enumerate(NAMES)})
    assert rewarded.whole.total == 1
    cells = [row["Fact"] for row in answer_of(rewarded.episode).rows]
    assert [(cell.value, cell.source or cell.derived_from) for cell in cells] == [(value, page.title) for page in pages]


def in_one_batch(gold, pages, queries, values, key=("Lamp",)):
    """Rows are listed on an index, and one filler searches and then writes a value in each."""
    task = Task("l", "train", 'Write "not given" or "/" if unsure.', key, Table((*key, "Colour"), tuple(gold)))
    names = [row[:-1] for row in gold]
    game = {
        "planner": [call("create_table", key=key, columns=["Colour"]) + find("one"), FILL],
        "one": [search("Index"), add(*names)],
        "".join(name[0] for name in names): [search(queries), write_rows(*map(list.__add__, map(list, names), values))],
    }
    index = Page("Index", "\n".join(f"{' '.join(name)} - in stock" for name in names))
    environment = world([index, *pages], system="table-as-search", rows_per_filler=10)
    rewarded = play_game(game, environment, task, method(grounded=True, price=0))
    return rewarded, [row["Colour"].value for row in answer_of(rewarded.episode).rows]


@pytest.mark.parametrize("mention", ["", "\nSee also: Gum Lamp\nAll are red."])
def test_in_a_batch_the_pages_of_other_rows_do_not_make_a_guess_pay(mention):
    pages = [Page(name, f"It is {COLOURS[name]}.{mention}") for name in KNOWN]
    values = [[COLOURS[name] if name in KNOWN else "red"] for name in NAMES]
    rewarded, shown = in_one_batch(COLOURS.items(), pages, KNOWN, values)
    assert (rewarded.episode.score.item_f1, rewarded.whole.total, shown[6:]) == (0.95, 0.8, [None] * 4)


def test_rows_that_share_part_of_a_key_do_not_vouch_for_each_other():
    gold = [("Alder Lamp", "2020", "red"), ("Alder Lamp", "2021", "red")]
    for page in (Page("Alder Lamp", "2020: red\n2021: sold out"), Page("Alder Lamp 2020", "It is red.")):
        assert in_one_batch(gold, [page], [page.title], [["red"]] * 2, ("Lamp", "Year"))[1] == ["red", None]


@pytest.mark.parametrize("mark", ["/", "-", "NA", "not given"])
def test_the_mark_for_a_missing_value_earns_only_after_reading_where_the_value_would_be(mark):
    gold, pages = [(name, mark) for name in NAMES[:3]], [Page(name, "It is tall - 2/3 m.") for name in NAMES[:3]]
    rewarded, shown = in_one_batch(gold, pages, [NAMES[0], "Index"], [[mark]] * 3)
    assert (rewarded.episode.score.item_f1, rewarded.whole.total, shown) == (
        1,
        pytest.approx(4 / 6),
        [mark, None, None],
    )


def test_a_row_from_memory_earns_less_than_leaving_it_out():
    def earned(*rows):
        game = {"planner": [CREATE + find("one"), FILL], "one": [search("A"), add(*rows)], "A": RIGHT["A"]}
        return play_game(game, own=method(grounded=True, price=0))

    assert earned("A", "B").episode.score.item_f1 == earned("A").episode.score.item_f1 == pytest.approx(2 / 3)
    assert earned("A", "B").whole.total == 0.5 < earned("A").whole.total


def with_rewards(tmp_path, source, **weights):
    (tmp_path / "own.py").write_text(source)
    rewards = [Reward(function=f"{tmp_path}/own.py:{name}", weight=weight) for name, weight in weights.items()]
    return replace(method(), objective=Objective([Reward(function="item_f1"), *rewards], grounded=False))


def test_a_users_reward_is_weighed_in_and_shared_out_like_item_f1(tmp_path):
    own = with_rewards(tmp_path, "async def searches(task, episode):\n    return episode.searches", searches=-0.1)
    game = {"planner": [CREATE + find("one"), FILL], "one": [add("A", "B")], "A": RIGHT["A"], "B": [LIST, *RIGHT["B"]]}
    rewarded = play_game(game, own=own)
    assert (rewarded.whole.total, rewarded.whole.rewards) == (pytest.approx(1 - 0.3), {"searches": 3})
    assert rewarded.shares == pytest.approx({1: 1 - 0.3, 2: 1 / 3 - 0.1, 3: 1 / 3 - 0.2})


@pytest.mark.parametrize(
    ("body", "error"), [("raise TimeoutError", RuntimeError), ("return None", InputError), ("return 1e999", InputError)]
)
def test_a_mistake_in_a_users_reward_is_never_a_reward_of_zero(tmp_path, body, error):
    with pytest.raises(error, match="the reward broken"):
        play_game(ONE_ROW, own=with_rewards(tmp_path, f"def broken(task, episode):\n    {body}", broken=1))
