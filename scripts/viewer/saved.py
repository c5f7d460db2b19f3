"""What a saved report holds in place of a server."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from itertools import accumulate

from rowcall.configs.errors import InputError
from rowcall.scripts.viewer.details import details
from rowcall.scripts.viewer.index import Entry, Index
from rowcall.scripts.viewer.overview import overview
from rowcall.scripts.viewer.records import Json
from rowcall.scripts.viewer.tokens import Run, tokens

EPISODES = 200


def saved_answers(index: Index) -> Json:
    """Encrypted episodes are never saved."""
    whole, episodes, marked = overview(index), {}, defaultdict[str, dict[int, list[Run]]](dict)
    for entry in _chosen(whole):
        try:
            stored = index.open(entry.id)
        except InputError as error:
            whole["problems"].append(str(error))
            continue
        episodes[entry.id] = details(stored)
        with suppress(InputError):  # the model is not at hand
            for agent in stored.episode.agents:
                marked[entry.id][agent.id] = list(tokens(stored, agent))
    kept = [entry for entry in whole["episodes"] if entry.id in episodes]
    return {"overview": whole | {"episodes": kept, "of": len(whole["episodes"])}, "episode": episodes, "tokens": marked}


def _chosen(whole: Json) -> list[Entry]:
    """Held-out episodes, each stage's last step and the earlier ones get equal room, so that none crowds another out.

    Episodes of one task are kept together, so that models or trials can be compared.
    """
    last = {stage: steps[-1]["step"] for stage, steps in whole["curves"].items()}
    evaluations = tuple(f"{name}/" for name in whole["evaluations"])
    pools = defaultdict[Hashable, dict[Hashable, list[Entry]]](lambda: defaultdict(list))
    for entry in sorted(whole["episodes"], key=lambda entry: hashlib.sha256(entry.task.encode()).digest()):
        if entry.sealed:
            continue
        if entry.stage in last:
            pools[entry.stage, entry.step == last[entry.stage]][entry.task, entry.step].append(entry)
        else:
            pools[entry.stage.startswith(evaluations)][entry.task].append(entry)
    ranked = [
        (before, group)
        for pool in pools.values()
        for group, before in zip(pool.values(), accumulate(map(len, pool.values()), initial=0), strict=False)
    ]
    return [entry for _, group in sorted(ranked, key=lambda own: own[0]) for entry in group][:EPISODES]
