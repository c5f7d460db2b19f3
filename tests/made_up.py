"""Episodes and evaluations of any size, made without a model."""

from itertools import count

from rowcall.configs.load import build_config
from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.write_log import Write
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Assignment, Episode, Result, Role, Stop, Turn
from rowcall.rollout.evaluation.evaluate import candidate_folder, evaluate
from rowcall.rollout.play import gold_fingerprint
from rowcall.rollout.scoring.grading import Grader
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.jsonl import write_jsonl

HOSTILE = '</script><script>window.ran = 1</script><img src="http://x.test/" onerror="window.ran = 1">'


def config_of(dataset, out, *overrides, model="none"):
    return build_config({"data": dataset.folder, "out": out, "model": {"name": model}}, overrides, "test")


def listing(id, rows, **more):
    """A held-out task of eight columns."""
    columns = ("Name", *(f"Fact {letter}" for letter in "ABCDEFG"))
    gold = tuple((f"item {row}", *(f"the {row}{letter} of all" for letter in "abcdefg")) for row in range(rows))
    return Task(id, "test", f"List {id}. {HOSTILE}", columns[:1], Table(columns, gold), **more)


def filled(task, finders=2, wrong=(), rows=None, trial=0):
    """An episode in which each finder reads a page and adds its share of gold's rows, with these cells wrong."""
    clock, gold, writes = count(1), task.gold.rows[:rows], []

    def turn(name, result="Done.", pages=()):
        reply = Reply(calls=(Call.of(name),))
        return Turn(reply, "script", 50, results=[Result(result, pages)], began=next(clock), replied=next(clock))

    agents = [Agent(0, Role.PLANNER, task.question, turns=[turn("find_rows", "They reported.")], stop=Stop.DONE)]
    for id in range(1, finders + 1):
        share = range((id - 1) * len(gold) // finders, id * len(gold) // finders)
        turns = [turn("search", "\n".join(" | ".join(gold[row]) for row in share), (f"page {id}",)), turn("add_rows")]
        agents.append(Agent(id, Role.FINDER, f"Part {id}", Assignment(task=f"part {id}"), turns, Stop.DONE))
        writes += [
            Write(id, 1, gold[row][:1], column, "slip" if (row, at) in wrong else gold[row][at], f"page {id}")
            for row in share
            for at, column in enumerate(task.gold.columns)
        ]
    episode = Episode(task.id, trial, agents, task.key, task.gold.columns, writes, gold=gold_fingerprint(task))
    episode.score = run_blocking(Grader().score(task, episode.table()))
    return episode


def store(folder, config, episodes):
    run_folder.describe_stage(folder, config)
    write_jsonl(folder / run_folder.EPISODES, episodes)


def evaluated(config, folder, episodes):
    """A real evaluation, which finds each model's episodes already played."""
    for label, own in episodes.items():
        store(candidate_folder(folder, label), config, own)
    return evaluate(config, dict.fromkeys(episodes, config), folder)
