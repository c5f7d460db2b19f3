"""`rowcall skills learn`: run, verify, reflect, and keep a new skill only if validation does not get worse."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from itertools import count, cycle, islice
from pathlib import Path
from statistics import fmean

from rowcall.configs.errors import InputError, OutageError
from rowcall.configs.schema import Config
from rowcall.models.engine.process import Engines
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.loop import Policy
from rowcall.rollout.agents.shared_tools import SharedTools
from rowcall.rollout.agents.skills.bank import Bank, Banks, Skill, write_banks
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.evaluation.summary import task_means
from rowcall.rollout.play import Environment
from rowcall.rollout.policies.connect import connect, serve_models
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.journal import Journal
from rowcall.rollout.trials import every_trial, play_trials, with_models
from rowcall.train.skills.reflection import error_report, reflect, structure, without_specifics

ROUNDS = "rounds.jsonl"
_FROM_EPISODES = 2


@dataclass(frozen=True, slots=True)
class Trial:
    side: str
    skill: Skill
    before: float
    after: float
    """With `before`, the validation tasks' Item-F1 without the skill and with it."""
    kept: bool


@dataclass(frozen=True, slots=True)
class Round:
    train_item_f1: float
    trials: list[Trial]
    version: int = 1


@dataclass(frozen=True, slots=True)
class Learned:
    bank: Path
    rounds: list[Round]


def learn_skills(config: Config, resume: bool = False) -> Learned:
    if not config.agents.has("skills"):
        raise InputError("these agents read no skills. Set agents.system=web2bigtable or agents.skills=true.")
    dataset, folder = Dataset(config.data), config.out / "skills"
    dataset.split("validation")
    if not resume:
        run_folder.require_unused(folder, run_folder.RESUME_OR_MOVE)
    config = run_folder.as_begun(config, folder)
    run_folder.start_or_resume(folder, config, {"rounds", "sft", "grpo"})

    async def run(policies: Policies, environment: Environment) -> list[Round]:
        async with AsyncExitStack() as stack:
            return await Learner(
                config, dataset, policies, await connect(author, config.sampling, stack), environment
            ).learn(folder)

    with Engines() as engines:
        # An adapter that was trained to call tools writes poor prose, so its base model reflects.
        author = engines.serve(config.teacher or config.with_adapter(None).model)
        return Learned(folder, with_models(serve_models(config, engines), dataset, run))


class Learner:
    def __init__(
        self, config: Config, dataset: Dataset, policies: Policies, author: Policy, environment: Environment
    ) -> None:
        assert environment.retrieval.skills is not None
        self._config, self._dataset, self._policies, self._author, self._environment = (
            config,
            dataset,
            policies,
            author,
            environment,
        )
        self._banks = environment.retrieval.skills
        self._scores: dict[str, float] | None = None

    async def learn(self, folder: Path) -> list[Round]:
        journal, settings = Journal(folder / ROUNDS, Round), self._config.skills
        for trial in (trial for done in journal.records for trial in done.trials if trial.kept):
            self._banks = _with(self._banks, trial.side, trial.skill)
        write_banks(folder, self._banks)
        for number in range(len(journal.records), settings.rounds):
            tasks = list(
                islice(cycle(self._dataset.split("train")), number * settings.tasks, (number + 1) * settings.tasks)
            )
            episodes = await self._play(tasks, 1, self._banks, f"round {number + 1}")
            played = [(task, episode) for task, episode in zip(tasks, episodes, strict=True) if episode.score]
            trials = [await self._try(*candidate) async for candidate in self._candidates(played, number)]
            journal.add(Round(fmean(task_means(episodes, "item_f1").values()), trials))
            write_banks(folder, self._banks)
        return journal.records

    async def _candidates(self, played: Sequence[tuple[Task, Episode]], seed: int) -> AsyncIterator[tuple[str, Skill]]:
        by_structure, tasks = defaultdict(list), [task for task, _ in played]
        for task, episode in played:
            if episode.score and not episode.score.success:
                by_structure[structure(task)].append((task, episode))
        for kind, failed in by_structure.items():
            for side in ("planner", "worker"):
                report = await error_report(failed, side, self._environment.grader)
                if skill := await reflect(self._author, report, side, kind, hash((self._config.seed, seed))):
                    yield side, without_specifics(skill, tasks)
        written = {
            key: skill
            for _, e in played
            for key, skill in SharedTools(e.agents, self._environment.retrieval).written.items()
        }
        for (leads, _), skill in islice(written.items(), _FROM_EPISODES):
            yield "planner" if leads else "worker", without_specifics(skill, tasks)

    async def _try(self, side: str, skill: Skill) -> Trial:
        """Banks only grow, so a new skill never takes an old one's name."""
        taken, stem = {own.name for own in getattr(self._banks, side).skills}, skill.name or "skill"
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        skill = replace(skill, name=next(name for name in names if name not in taken))
        banks = _with(self._banks, side, skill)
        self._scores = self._scores or await self._validate(self._banks, "validation")
        scores = await self._validate(banks, f"with {skill.name}")
        if not (paired := scores.keys() & self._scores.keys()):
            raise OutageError("no validation task was scored both with the skill and without it")
        before, after = (fmean(own[task] for task in sorted(paired)) for own in (self._scores, scores))
        if after >= before:
            self._banks, self._scores = banks, scores
        return Trial(side, skill, before, after, kept=after >= before)

    async def _validate(self, banks: Banks, label: str) -> dict[str, float]:
        tasks = self._dataset.split("validation", self._config.eval.tasks)
        return task_means(await self._play(tasks, self._config.eval.trials, banks, label), "item_f1")

    async def _play(self, tasks: Sequence[Task], trials: int, banks: Banks, label: str) -> list[Episode]:
        environment = replace(self._environment, retrieval=replace(self._environment.retrieval, skills=banks))
        episodes = await play_trials(
            every_trial(tasks, trials), lambda _: self._policies, environment, self._config, label
        )
        if all(episode.outage for episode in episodes):
            raise OutageError(episodes[0].outage)
        return episodes


def _with(banks: Banks, side: str, skill: Skill) -> Banks:
    bank: Bank = getattr(banks, side)
    grown = sorted((*bank.skills, skill), key=lambda own: own.name)  # as they will be when read from their folders
    return replace(banks, **{side: replace(bank, skills=tuple(grown))})
