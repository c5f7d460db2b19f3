"""Dividing tasks into train, validation and test, so that no two splits share a row or a supporting page."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from rowcall.configs.section import Split

_SHARES: dict[Split, float] = {"train": 0.7, "test": 0.2, "validation": 0.1}


def link_families(entities: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """For each name, the first among all that it is linked to by shared entities."""
    from scipy.cluster.hierarchy import DisjointSet

    linked, first_seen = DisjointSet(entities), dict[str, str]()
    for name, own in entities.items():
        for entity in own:
            linked.merge(name, first_seen.setdefault(entity, name))
    return {name: first for family in linked.subsets() for first in [min(family)] for name in family}


def split_by_file(files: Mapping[str, Path], families: Mapping[str, str], needs_test: bool = True) -> dict[str, Split]:
    """Tasks in the authors' held-out files are the test set. If there are none, a share of the families may be."""
    held_out = {task for task, path in files.items() if re.search(r"(?<![a-z])(dev|val|test)", path.stem.lower())}
    shares = split_families({task: family for task, family in families.items() if task not in held_out})
    if held_out or not needs_test:
        shares = {family: "train" if split == "test" else split for family, split in shares.items()}
    return {task: "test" if task in held_out else shares[families[task]] for task in files}


def split_families(families: Mapping[str, str]) -> dict[str, Split]:
    """Whole families go to whichever split is furthest below its share. A giant one would swamp a held-out split."""
    sizes = Counter(families.values())
    giant = len(families) * _SHARES["validation"] / 2
    order = sorted(sizes, key=lambda name: (sizes[name] <= giant, hashlib.sha256(name.encode()).digest()))
    filled, splits = dict.fromkeys(_SHARES, 0), dict[str, Split]()
    for name in order:
        is_giant = sizes[name] > max(giant, 1)
        splits[name] = "train" if is_giant else min(_SHARES, key=lambda split: filled[split] / _SHARES[split])
        filled[splits[name]] += sizes[name]
    return splits
