"""How long each phase takes: its episodes and steps, at the rates of its servers and ranks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import ceil, inf, sqrt
from typing import Literal

from rowcall.configs.schema import Config
from rowcall.configs.training import TrainConfig
from rowcall.models.checkpoint import find_checkpoint
from rowcall.rollout.episode import Role
from rowcall.train.mix import source_weights
from rowcall.train.plan import measured
from rowcall.train.plan.phases import Phase, Server, held
from rowcall.train.plan.rates import LOADED_BYTES_PER_SECOND, assumed_rates, training_flops
from rowcall.train.plan.serving import Load, playing_seconds
from rowcall.train.plan.shapes import Shape
from rowcall.train.plan.workload import (
    CHARS_PER_TOKEN,
    MORE_TURNS,
    THINKING_TOKENS,
    Conversations,
    Workload,
    Workloads,
    pooled,
)

ASSUMED_TASKS = {"train": 1000, "validation": 100, "test": 200}
DISTINCT_SAMPLES = {"model": 0.8, "imitator": 0.1}
"""The share of a group's samples that differ from the rest. The others are not trained on, and send no new agents."""
JUDGED_CELLS, JUDGED_TOKENS = 0.3, 50
STORED_BYTES_PER_TOKEN = 20
Roles = Mapping[Role, Conversations]


class Timer:
    """Gives the phases of one run their hours."""

    def __init__(self, config: Config, workloads: Workloads, shape_of: Callable[[str], Shape]) -> None:
        self._config, self._workloads, self._shape_of = config, workloads, shape_of
        self._rates = assumed_rates(config.hardware)
        # A model that has learned only from the demonstrator plays very much as it does.
        sft = config.sft
        self._imitates = "sft" in config.stages and not (config.teacher or sft.episodes or sft.conversations)
        self._speeds = {stage: measured.training_speed(config, stage) for stage in ("sft", "grpo")}
        self._benched = measured.benched(config.model.name, config.hardware.gpus > 0)

    def timed(self, phase: Phase) -> Phase:
        time = {"teach": self._teach, "sft": self._sft, "grpo": self._grpo, "eval": self._eval}.get(phase.name)
        return time(phase) if time else _with_time(phase, self._start(phase), 0, 0, "loading")

    def loaded(self, phase: Phase) -> tuple[list[str], list[str]]:
        """The models that its servers load side by side, and the one that its workers then load."""
        own = [self._config.model.name] if phase.training or phase.name == "export" else []
        return [server.model for server in phase.servers], own

    @cached_property
    def _training(self) -> Workload:
        return self._workloads.training(self._config)

    def _teach(self, phase: Phase) -> Phase:
        config = self._config
        if config.teacher is None:
            return _with_time(phase, self._start(phase), 0, 0, "loading")
        episodes = self._sft_tasks() * config.sft.teacher_trials
        return self._played(phase, config.as_taught(), self._training, episodes, 1)

    def _eval(self, phase: Phase) -> Phase:
        config, own = self._config.as_evaluated(), self._config.eval
        stages = sum(stage in config.stages or bool(find_checkpoint(config.out / stage)) for stage in ("sft", "grpo"))
        tasks = self._workloads.tasks(config.data, own.split, own.tasks)
        episodes = (len(tasks) if tasks else own.tasks or ASSUMED_TASKS[own.split]) * own.trials
        workload = self._workloads.of(config, config.data, own.split)
        return self._played(phase, config, workload, episodes, (1 + stages) * (2 if own.gate else 1))

    def _played(self, phase: Phase, config: Config, workload: Workload, episodes: int, models: int) -> Phase:
        """The same episodes by each of some models, with no more in flight than the KV caches hold."""
        roles = self._as_played(workload, config, phase)
        phase, concurrency = self._with_room(phase, roles, config, _at_once(roles, config))
        rounds = max(0, episodes / concurrency - 1) + 2  # the slowest episode takes twice as long as the mean
        seconds, bottleneck = self._playing(_times(roles, episodes), roles, workload, rounds, config, phase)
        if seconds > (most := rounds * config.agents.budget("seconds")):
            seconds, bottleneck = most, "agents.seconds, which cuts episodes short"
        notes = (workload.source, *self._notes_on_play(config, phase))
        phase = replace(phase, assumptions=notes, disk_gb=models * episodes * _stored_gb(roles))
        return _with_time(phase, self._start(phase), models * episodes, seconds / episodes, bottleneck)

    def _sft(self, phase: Phase) -> Phase:
        config, sft = self._config, self._config.sft
        if sft.conversations and sft.conversations.is_file():
            tasks = max(1, measured.lines(sft.conversations))
            tokens = sft.conversations.stat().st_size / CHARS_PER_TOKEN / tasks
            episode, source = Conversations(1, 1, 0, 0, 0.75 * tokens, 0.25 * tokens), f"{tasks:,} conversations."
        else:
            roles = self._as_played(self._training, config, phase)
            tasks, episode, source = self._sft_tasks(), _trained(roles, config), self._training.source
        steps = ceil(tasks * sft.epochs / sft.episodes_per_step)
        step = _packed(episode.times(min(tasks, sft.episodes_per_step)), sft.pack_tokens)
        seconds, rate = self._update("sft", phase, step)
        phase = replace(self._with_step(phase, step), assumptions=(source, rate))
        return _with_time(phase, self._start(phase), min(steps, 2) if sft.smoke else steps, seconds, "training")

    def _grpo(self, phase: Phase) -> Phase:
        config, grpo, workload = self._config, self._config.grpo, self._training
        roles, distinct = self._as_played(workload, config, phase), DISTINCT_SAMPLES[self._kind]
        played, trained = _grpo_step(roles, config, distinct)
        # Whole episodes, the agents drawn from them and the slowest of all follow each other, in each step in flight.
        episodes, groups = grpo.tasks_per_step + grpo.groups_per_step * (grpo.group_size - 1), grpo.dispatch_groups
        at_once = (episodes * _at_once(roles, config) + groups * grpo.group_size) / (episodes + groups)
        phase, concurrency = self._with_room(phase, roles, config, at_once)
        rounds = max((2 + bool(groups)) / (1 + grpo.max_staleness), (episodes + groups / 2) / concurrency)
        playing, slowest = self._playing(played, roles, workload, rounds, config, phase)
        episodes, validations = self._validation_episodes(), ceil(grpo.steps / grpo.save_steps)
        rounds = episodes / concurrency + 1
        validating = episodes and self._playing(_times(roles, episodes), roles, workload, rounds, config, phase)[0]
        playing += validating * validations / grpo.steps  # beside the steps, all but the last
        training, rate = self._update("grpo", phase, trained := _packed(trained, grpo.pack_tokens))
        side_by_side = config.hardware.gpus and not config.hardware.colocate and grpo.max_staleness
        seconds = max(playing, training) if side_by_side else playing + training
        written = sum(own.count * own.written for own in played.values())
        steps = ceil(min(grpo.steps, 60 * (grpo.minutes or inf) / seconds, (grpo.sampled_tokens or inf) / written))
        notes = [workload.source, *self._notes_on_play(config, phase), rate]
        notes += [f"{distinct:.0%} of a group's samples are assumed to differ from each other."]
        notes += [f"A step plays for {playing:,.0f} s and trains for {training:,.0f} s."]
        phase = replace(self._with_step(phase, trained), assumptions=tuple(notes))
        stored = steps * _stored_gb(played) + (1 + validations) * episodes * _stored_gb(roles)
        bottleneck = slowest if playing > training else "training"
        phase = replace(phase, disk_gb=phase.disk_gb + stored)
        return _with_time(phase, self._start(phase) + validating, steps, seconds, bottleneck)

    def _playing(
        self, played: Roles, episode: Roles, workload: Workload, rounds: float, config: Config, phase: Phase
    ) -> tuple[float, str]:
        """`rounds` is how many times over the time of one `episode` passes, at the least."""
        by_player = defaultdict(list)
        for role in played:
            by_player[_player(role, config, phase)].append(role)
        loads = {
            key: Load([played[role] for role in own], rounds * _in_sequence({r: episode[r] for r in own}, config))
            for key, own in by_player.items()
        }
        if judge := config.judge:
            items = 2 * JUDGED_CELLS * workload.cells * _tokens(played) / _tokens(episode)  # each comes with a decoy
            size = 2 * judge.batch
            request = Conversations(
                items / size, size if judge.api == "tokens" else 1, 0, 0, size * JUDGED_TOKENS, size
            )
            loads["judge"] = Load([request], rounds * size)
        return playing_seconds(loads, phase.servers, config, self._rates, self._shape_of)

    def _update(self, stage: Literal["sft", "grpo"], phase: Phase, step: Conversations) -> tuple[float, str]:
        """The seconds of one, and where its rate comes from."""
        assert phase.training is not None
        config, bench = self._config, self._benched
        settings: TrainConfig = getattr(config, stage)
        if speed := self._speeds[stage]:
            seconds = step.count * step.fresh / speed[0] / len(phase.training.ranks)
            return seconds, f"A rank trains on {speed[0]:,.0f} tokens a second, as measured in {speed[1]}."
        flops = training_flops(self._shape_of(config.model.name), step, settings.gradient_checkpointing)
        flops /= len(phase.training.ranks) if config.hardware.gpus else 1
        if bench:
            source = f"Training reaches {bench.flops / 1e12:.3g} TFLOPS, as `bench gpu` measured on {bench.device}."
            return flops / bench.flops, source
        return flops / self._rates.training_flops, self._rates.source

    def _start(self, phase: Phase) -> float:
        sizes = (max(2 * self._shape_of(name).parameters for name in names) for names in self.loaded(phase) if names)
        return sum(self._rates.start_seconds + size / LOADED_BYTES_PER_SECOND for size in sizes)

    def _as_played(self, workload: Workload, config: Config, phase: Phase) -> Roles:
        more = 1 if self._imitates else MORE_TURNS
        models = {role: getattr(self._config, _player(role, config, phase)) for role in workload.roles}
        return {role: own.played_by(models[role], more) for role, own in workload.roles.items()}

    def _with_room(self, phase: Phase, roles: Roles, config: Config, at_once: float) -> tuple[Phase, int]:
        """With the episodes, of so many conversations at once, that the busiest server's KV cache has room for."""
        servers = tuple(self._with_capacity(server, roles, config) for server in phase.servers)
        busiest = _player(max(roles, key=lambda role: roles[role].count * roles[role].written), config, phase)
        room = next((server.conversations for server in servers if busiest in server.plays and server.memory), inf)
        concurrency = max(1, int(min(config.concurrency, room / at_once)))
        return replace(phase, servers=servers, concurrency=concurrency), concurrency

    def _with_capacity(self, server: Server, roles: Roles, config: Config) -> Server:
        own = [roles[role] for role in roles if role.among(config.roles) == (server.plays[0] != "partner")]
        usual = pooled(own or list(roles.values())).length if server.plays != ("judge",) else server.context / 8
        fitting = held(server, self._shape_of(server.model), min(usual, server.context)) if server.memory else 0
        return replace(server, conversations=fitting)

    def _with_step(self, phase: Phase, step: Conversations) -> Phase:
        assert phase.training is not None
        settings, weights = getattr(self._config, phase.name), self._shape_of(phase.training.model)
        # Float32 weights and two moments, in those that are kept, the best and the one being written.
        checkpoints = 12 * weights.lora_parameters(self._config.lora.rank) * (settings.keep_checkpoints + 2)
        training = replace(phase.training, tokens_per_step=round(step.count * step.fresh))
        return replace(phase, training=training, disk_gb=checkpoints / 1e9)

    @property
    def _kind(self) -> str:
        return "imitator" if self._imitates else "model"

    def _notes_on_play(self, config: Config, phase: Phase) -> Iterator[str]:
        if not self._imitates:
            yield f"A model is assumed to take {MORE_TURNS} times the demonstrator's turns."
        if any(model and model.thinking for model in (config.model, config.partner)):
            yield f"One that thinks is assumed to think for {THINKING_TOKENS} tokens a turn."
        if config.judge:
            yield f"The judge is assumed to be asked about {JUDGED_CELLS:.0%} of the cells."
        if phase.servers:
            yield self._rates.source

    def _sft_tasks(self) -> int:
        config, weights = self._config, source_weights(self._config)
        sizes = {folder: len(self._workloads.tasks(folder, "train") or ()) for folder in weights}
        most = min((sizes[own] * sum(weights.values()) / weights[own] for own in weights if sizes[own]), default=inf)
        return round(min(most, config.sft.tasks or (ASSUMED_TASKS["train"] if most == inf else inf)))

    def _validation_episodes(self) -> int:
        config, own = self._config, self._config.validation
        limit = own.tasks or config.eval.tasks
        sets = [self._workloads.tasks(folder, "validation", limit) for folder in own.data or [config.data]]
        tasks = sum((limit or ASSUMED_TASKS["validation"]) if tasks is None else len(tasks) for tasks in sets)
        return config.grpo.keep_best * tasks * (own.trials or config.eval.trials)


def _grpo_step(episode: Roles, config: Config, distinct: float) -> tuple[Roles, Conversations]:
    """The conversations that a step plays, and those that it trains on."""
    grpo, own = config.grpo, [role for role in episode if role.among(config.roles)]
    roots, whole = grpo.dispatch_tasks * bool(grpo.dispatch_groups), grpo.groups_per_step * grpo.group_size
    reused = 1 - distinct if grpo.reuse else 0
    # As in `rl/dispatch.py`, agents are drawn by their share of the table, over the root of what they cost.
    stakes = {role: 1 / max(1, episode[role].count) for role in own}
    costs = {role: episode[role].length if role is Role.FILLER else _tokens(episode) * stakes[role] for role in own}
    offered = {role: roots * episode[role].count for role in own}
    drawn = _drawn({role: stakes[role] / sqrt(costs[role]) for role in own}, offered, grpo.dispatch_groups)
    sampled = {role: whole * episode[role].count + grpo.group_size * drawn[role] for role in own}
    # The embedded engine computes the samples of a group as one, for as long as they agree.
    computed = 1 if config.hardware.gpus else distinct + (1 - distinct) / grpo.group_size
    played = {role: (roots + whole * (1 - reused)) * size.count for role, size in episode.items()}
    played |= {role: roots * episode[role].count + computed * sampled[role] for role in own}
    for sender in (role for role in own if role is not Role.FILLER):
        for sent in (role for role in episode if role is Role.FILLER or (sender.leads and not role.leads)):
            played[sent] += grpo.group_size * drawn[sender] * stakes[sender] * episode[sent].count * (1 - reused)
    forks = 1 + 2 * grpo.forks * grpo.fork_share
    trained = _trained({role: replace(episode[role], count=sampled[role] * distinct) for role in own}, config)
    return {role: replace(episode[role], count=count * forks) for role, count in played.items()}, trained


def _drawn(priorities: Mapping[Role, float], offered: Mapping[Role, float], groups: float) -> dict[Role, float]:
    """In proportion to their priorities, and none twice."""
    drawn = dict[Role, float]()
    for role in sorted(offered, key=priorities.__getitem__, reverse=True):
        rest = sum(priorities[other] * offered[other] for other in offered if other not in drawn)
        drawn[role] = offered[role] and offered[role] * min(1, priorities[role] * (groups - sum(drawn.values())) / rest)
    return drawn


def _player(role: Role, config: Config, phase: Phase) -> str:
    if phase.name == "teach":
        return "teacher"
    return "partner" if config.partner and not role.among(config.roles) else "model"


def _trained(roles: Roles, config: Config) -> Conversations:
    own = [roles[role] for role in roles if role.among(config.roles)]
    return pooled(own) if own else Conversations(0, 0, 0, 0, 0, 0)


def _packed(step: Conversations, pack_tokens: int) -> Conversations:
    """A shared opening is forwarded once in each pass, and once more for each of the roles that a step has."""
    again = step.shared * min(1, (2 + step.count * step.fresh / pack_tokens) / max(1, step.count))
    return replace(step, shared=step.shared - again, read=step.read + again)


def _in_sequence(episode: Roles, config: Config) -> float:
    return sum(own.in_sequence(config.agents.parallel) for own in episode.values())


def _at_once(episode: Roles, config: Config) -> float:
    """How many of its agents are writing, on average."""
    return sum(own.count * own.written for own in episode.values()) / _in_sequence(episode, config)


def _times(roles: Roles, factor: float) -> Roles:
    return {role: own.times(factor) for role, own in roles.items()}


def _tokens(roles: Roles) -> float:
    return sum(own.count * own.length for own in roles.values())


def _stored_gb(roles: Roles) -> float:
    return _tokens(roles) * STORED_BYTES_PER_TOKEN / 1e9


def _with_time(phase: Phase, fixed: float, units: int, each: float, bottleneck: str) -> Phase:
    return replace(
        phase, hours=(fixed + units * each) / 3600, fixed_hours=fixed / 3600, units=units, bottleneck=bottleneck
    )
