import asyncio
import json

import pytest
from helpers import Script, call, environment_of, play_script, rowcall

from rowcall.configs.agents import SkillsConfig
from rowcall.configs.errors import InputError
from rowcall.models.calls import Call, Reply, parse_reply
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.agents.skills.bank import Skill, load_banks
from rowcall.rollout.episode import Role, Turn
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.train.skills.learn import Learner
from rowcall.train.skills.reflection import without_specifics

MINILM, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


def resolved(need, **settings):
    skill = asyncio.run(load_banks(SkillsConfig(**{"embedder": None} | settings)).planner.resolve(need))
    return skill and skill.name


@pytest.mark.parametrize(
    ("need", "name"),
    [
        ("Split by_RANK", "split-by-rank"),
        ("follow", "follow-hops"),
        ("period", "split-by-period"),
        ("top ranking", "split-by-rank"),
        ("how to bake the bread", None),
        ("../../x", None),
    ],
)
def test_a_skill_is_found_by_name_and_then_by_its_words(need, name):
    assert resolved(need) == name


def test_embeddings_find_what_shares_no_word_and_a_reranker_can_refuse():
    assert resolved("leaderboard standings") is None
    assert resolved("leaderboard standings", embedder=MINILM) == "split-by-rank"
    assert resolved("knead sourdough", embedder=MINILM) is None
    assert resolved("top places in a ranking", embedder=MINILM, reranker=RERANKER) == "split-by-rank"
    assert resolved("oak dining table polish", embedder=MINILM) and not resolved(
        "oak dining table polish", embedder=MINILM, reranker=RERANKER
    )


def test_a_skill_written_in_an_episode_serves_its_other_workers_and_never_reaches_the_bank(towns):
    write = call("write_skill", skill="Read Maps", description="maps", steps="Look north.")
    planner = [call("create_table", key=["Town"]) + call("find_rows", task="a"), call("find_rows", task="b")]
    script = Script(planner=planner, finder=[call("read_skill", skill="read maps"), write])
    for _ in range(2):
        first, second = play_script(towns, script, system="web2bigtable", second_round=False).agents[1:]
        assert first.turns[0].results[0].text.startswith("No skill fits")
        assert second.turns[0].results[0].text == "read-maps:\nLook north."


def test_a_skill_file_saved_on_windows_loads_and_a_broken_one_is_named(tmp_path):
    (path := tmp_path / "worker" / "a" / "SKILL.md").parent.mkdir(parents=True)
    path.write_bytes("---\r\nname: 007\r\ndescription: no\r\n---\r\nCafé.\r\n".encode("utf-8-sig"))
    assert load_banks(SkillsConfig(bank=tmp_path)).worker.skills == (Skill("007", "no", "Café."),)
    path.write_text("Just text.")
    with pytest.raises(InputError, match=r"SKILL\.md must start with"):
        load_banks(SkillsConfig(bank=tmp_path))


def test_a_skill_loses_the_tasks_names_and_values(towns):
    task = towns.split("train")[0]
    town, colour = task.gold.rows[0][:2]
    skill = Skill(f"about {town}", task.leads.lists[0], f"{town.upper()} is {colour}, see https://x.test/a. Be brief.")
    assert without_specifics(skill, [task]) == Skill(
        "about-value", "<value>", "<value> is <value>, see <value> Be brief."
    )


class Obedient:
    """Reads the learned skill if there is one. It fills half of the columns, unless a skill says otherwise."""

    def __init__(self, dataset):
        self.by_question, self.asked = {task.question: task for task in dataset.tasks.values()}, set()

    async def act(self, agent, seed, tool=""):
        task = self.by_question[agent.prompt.partition("\n")[0]]
        self.asked.add(task.split)
        if "- short-table:" in agent.briefing and not agent.turns:
            return Turn(parse_reply(call("read_skill", skill="short-table")), "script")
        advice = " ".join(result.text for turn in agent.turns for result in turn.results)
        turn = await Demonstrator(task).act(agent, seed)
        if "Give up" in advice:
            return Turn(Reply("Not found."), "script")
        if [call.name for call in turn.reply.calls] == ["fill_cells"] and "every column" not in advice.replace(
            "every column at once", ""
        ):
            return Turn(Reply(calls=(Call.of("fill_cells", columns=["Colour", "Tree"]),)), "script")
        return turn


class Author:
    def __init__(self):
        self.read = []

    async def act(self, agent, seed, tool=""):
        self.read.append(agent.prompt)
        return Turn(Reply("Fill every column." if "for the planner" in agent.prompt else "Give up at once."), "script")


def test_a_harmful_skill_is_rejected_and_a_helpful_one_is_kept_and_then_used(towns, configure, tmp_path):
    settings = {"system": "web2bigtable", "second_round": False}
    config, player, author = configure("skills.rounds=2"), Obedient(towns), Author()
    policies, environment = Policies(player, player), environment_of(towns, **settings)
    first, second = asyncio.run(Learner(config, towns, policies, author, environment).learn(tmp_path))

    helpful, harmful = first.trials
    assert (helpful.side, helpful.kept, helpful.after) == ("planner", True, 1) and helpful.before < 0.7
    assert (harmful.side, harmful.kept, harmful.after) == ("worker", False, 0)
    assert (second.train_item_f1, second.trials) == (1, []) and player.asked == {"train", "validation"}
    towns_named = [row[0] for task in towns.tasks.values() for row in task.gold.rows]
    assert "Cells missed because" in author.read[0] and not any(town in "".join(author.read) for town in towns_named)

    banks = load_banks(SkillsConfig(bank=tmp_path, embedder=None))
    assert "short-table" not in [skill.name for skill in banks.worker.skills]
    learned = Environment(RetrievalTools(towns.corpus, environment.retrieval.limits, banks))
    episode = asyncio.run(play(towns.split("test")[0], 0, policies, learned, 0))
    assert episode.agents[0].turns[0].results[0].text == "short-table:\nFill every column."
    assert episode.score.success == 1 and episode.agents[1].role is Role.FINDER


def test_skills_learn_runs_with_a_real_model_and_resumes(recipe, tmp_path):
    job = [
        "skills",
        "learn",
        recipe,
        f"out={tmp_path}",
        "agents.skills=true",
        "skills.embedder=null",
        "skills.tasks=2",
        "--json",
    ]
    first = json.loads(rowcall(*job, "skills.rounds=1").stdout)
    both = json.loads(rowcall(*job, "skills.rounds=2", "--resume").stdout)
    assert both["rounds"][:1] == first["rounds"] and len(both["rounds"]) == 2
    kept = [trial for done in both["rounds"] for trial in done["trials"] if trial["kept"]]
    assert len(list((tmp_path / "skills").glob("*/*/SKILL.md"))) == 9 + len(kept)
