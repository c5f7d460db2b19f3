"""From groups to the samples of one GRPO step."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean

from rowcall.configs.training import GrpoConfig
from rowcall.rewards.returns import rounded
from rowcall.rollout.episode import Training, Turn
from rowcall.train.rl.groups import Trained
from rowcall.train.samples import Sample, Step, by_conversation, to_sample

_TOKENS_PER_EPISODE = 1000
"""Any constant would do. With this one, gradients are about as long as under an average over tokens."""


def grpo_step(groups: Sequence[Sequence[Trained]], episodes: int, grpo: GrpoConfig) -> Step:
    """`episodes` is how many the groups stand for. Each of their turns gets its `training` put on record."""
    by_group = [_forwarded(group, grpo) for group in groups]
    tied = fmean(not any(sample.advantage for sample in samples) for samples in by_group) if groups else 1.0
    tokens = sum(
        weight * len(agent.turns[turn].sampled_ids) for agent, turns, _, weight in chain(*groups) for turn in turns
    )
    denominator = episodes * _TOKENS_PER_EPISODE if grpo.average == "episodes" else None
    return Step(list(chain(*by_group)), round(tokens), {"tied_groups": tied}, denominator)


def net_of_copies(samples: Iterable[Sample]) -> list[Sample]:
    """Copies of a conversation become one, with the sum of their advantages.

    A group's advantages add up to nothing, so what all of its episodes did alike is left with none.
    """
    copies = defaultdict(list)
    for sample in samples:
        copies[_content(sample)].append(sample)
    return [
        replace(own[0], advantage=rounded(sum(s.advantage for s in own), 9), weight=sum(s.weight for s in own))
        for own in copies.values()
    ]


def _forwarded(group: Iterable[Trained], grpo: GrpoConfig) -> list[Sample]:
    """A sample with no advantage is worth forwarding only for the KL term."""
    parts = [(trained, *part) for trained in group for part in _samples(trained)]
    samples = [sample for _, sample, _ in parts]
    kept = {_content(sample): sample for sample in net_of_copies(samples) if sample.advantage or grpo.kl}
    copies = Counter(map(_content, samples))
    for trained, sample, turns in parts:
        net = kept.get(content := _content(sample))
        for turn in turns:
            turn.training = Training(trained.advantage, trained.weight, copies[content], net.advantage if net else None)
    return list(kept.values())


def _samples(trained: Trained) -> Iterator[tuple[Sample, list[Turn]]]:
    """One for each conversation, with the turns that it trains."""
    agent, numbers, advantage, weight = trained
    for conversation, own in by_conversation(agent, numbers):
        if turns := [turn for number in own if not (turn := conversation.turns[number]).forced]:
            yield replace(to_sample(conversation, own, weight * advantage), weight=weight), turns


def _content(sample: Sample) -> Hashable:
    return sample.sampler, sample.ids.tobytes(), sample.trained.tobytes()
