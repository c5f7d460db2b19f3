"""From groups to the samples of one GRPO step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean

from rowcall.configs.training import GrpoConfig
from rowcall.rewards.returns import rounded
from rowcall.train.rl.groups import Trained
from rowcall.train.samples import Sample, Step, by_conversation, to_sample

_TOKENS_PER_EPISODE = 1000
"""Any constant would do. With this one, gradients are about as long as under an average over tokens."""


def grpo_step(groups: Sequence[Sequence[Trained]], episodes: int, grpo: GrpoConfig) -> Step:
    """`episodes` is how many the groups stand for."""
    by_group = [net_of_copies(_samples(group)) for group in groups]
    tied = fmean(not any(sample.advantage for sample in samples) for samples in by_group) if groups else 1.0
    samples = [sample for sample in chain.from_iterable(by_group) if sample.advantage or grpo.kl]
    tokens = sum(
        weight * len(agent.turns[turn].sampled_ids) for agent, turns, _, weight in chain(*groups) for turn in turns
    )
    denominator = episodes * _TOKENS_PER_EPISODE if grpo.average == "episodes" else None
    return Step(samples, round(tokens), {"tied_groups": tied}, denominator)


def net_of_copies(samples: Iterable[Sample]) -> list[Sample]:
    """Copies of a conversation become one, with the sum of their advantages.

    A group's advantages add up to nothing, so what all of its episodes did alike is left with none.
    """
    copies = defaultdict(list)
    for sample in samples:
        copies[sample.sampler, sample.ids.tobytes(), sample.trained.tobytes()].append(sample)
    return [
        replace(own[0], advantage=rounded(sum(s.advantage for s in own), 9), weight=sum(s.weight for s in own))
        for own in copies.values()
    ]


def _samples(group: Iterable[Trained]) -> Iterator[Sample]:
    for agent, turns, advantage, weight in group:
        for conversation, own in by_conversation(agent, turns):
            if not all(conversation.turns[number].forced for number in own):
                yield replace(to_sample(conversation, own, weight * advantage), weight=weight)
