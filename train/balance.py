"""Cutting a step's samples into rows of like size. Ranks forward a row each and then wait for the slowest."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from rowcall.train.samples import Sample


def even_rows(samples: Sequence[Sample], budget: int, count: int) -> list[Sequence[Sample]]:
    """Sorted samples as `count` runs with the largest as small as can be, and in order of falling size.

    They must fit in that many rows of `budget`. There are fewer runs only if there are fewer samples.
    """
    added = [0, *accumulate(_new_tokens(before, sample) for before, sample in pairwise(samples))]
    trained = [0, *accumulate(int(sample.trained.sum()) for sample in samples)]

    def size(run: range) -> int:
        return len(samples[run[0]].ids) + added[run[-1]] - added[run[0]]

    def cut(limit: int) -> list[range]:
        starts = [0]
        for end in range(2, len(samples) + 1):
            if size(range(starts[-1], end)) > limit or trained[end] - trained[starts[-1]] > budget:
                starts.append(end - 1)
        return [range(*ends) for ends in pairwise([*starts, len(samples)])]

    runs = cut(bisect_left(range(budget), True, key=lambda limit: len(cut(limit)) <= count))
    while len(runs) < min(count, len(samples)):
        runs.remove(largest := max((run for run in runs if len(run) > 1), key=size))
        halves = ((largest[:at], largest[at:]) for at in range(1, len(largest)))
        runs += min(halves, key=lambda pair: max(map(size, pair)))
    return [samples[run.start : run.stop] for run in sorted(runs, key=size, reverse=True)]


def _new_tokens(before: Sample, sample: Sample) -> int:
    """A tree forks one token before its samples differ, so that each token has one label."""
    if np.array_equal(before.ids, sample.ids):
        return 0
    shorter = min(len(before.ids), len(sample.ids))
    shared = int(np.append(before.ids[:shorter] != sample.ids[:shorter], True).argmax())
    return len(sample.ids) - max(shared - 1, 0)
