"""A made-up world that a tiny model can learn, and a careless player that leaves it something to learn."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, product
from random import Random

from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.agents.dispatcher import Policies
from rowcall.rollout.agents.retrieval import BETWEEN_HITS
from rowcall.rollout.data.importers.listing import Listing, build
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Role, Turn
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.search.corpus import Page

MISREADS = 0.4
_FACTS = {
    "Colour": "red blue green gold black white grey brown pink teal",
    "Animal": "fox owl bear wolf deer hare swan crow seal lynx",
    "Tree": "oak elm ash fir yew pine birch maple larch beech",
    "Metal": "tin iron lead zinc copper silver nickel cobalt brass steel",
}


def make_towns(lists: int, rows: Sequence[int] = (4,)) -> tuple[list[Task], list[Page]]:
    """Each town's page holds its facts. The lists take their lengths from `rows` in turn."""
    listings = list(town_listings(lists, rows))
    pages = [Page(town or "", facts_text(facts)) for listing in listings for town, *facts in listing.tables[0].rows]
    return build(listings, pages, min_rows=1)


def town_listings(lists: int, rows: Sequence[int]) -> Iterator[Listing]:
    """Names are three words from small sets, so a held-out name is new but can be copied word by word."""
    rng, lengths = Random(0), list(islice(cycle(rows), lists))
    towns = iter(rng.sample(_names("BDG", "KLM", "NPR", vowels="aeiou", endings="nr"), sum(lengths)))
    regions = rng.sample(_names("STV", "FHJ", "WZC", vowels="aeiou", endings="l"), lists)
    for region, length in zip(regions, lengths, strict=True):
        cells = tuple((next(towns), *(rng.choice(values.split()) for values in _FACTS.values())) for _ in range(length))
        yield Listing(f"Towns of {region}", [Table(("Town", *_FACTS), cells)])


def facts_text(facts: Sequence[str | None]) -> str:
    return " ".join(f"{name}: {fact}." for name, fact in zip(_FACTS, facts, strict=True))


def read_facts(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+): (\w+)\.", text))


def _names(*initials: str, vowels: str, endings: str) -> list[str]:
    words = [["".join(letters) for letters in product(first, vowels, endings)] for first in initials]
    return [" ".join(name) for name in product(*words)]


@dataclass(frozen=True)
class Flawed(ABC):
    """The demonstrator, with bad habits."""

    careful: Demonstrator

    @classmethod
    def policies(cls, task: Task) -> Policies:
        player = cls(Demonstrator(task))
        return Policies(player, player)

    @abstractmethod
    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn: ...


class Careless(Flawed):
    """Every call is valid. But the planner forgets columns, and fillers often copy from the wrong search result."""

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        rng, second_turn = Random(seed), len(agent.turns) == 1
        if second_turn and agent.role is Role.PLANNER:
            return self._turn(Call.of("fill_cells", columns=list(_FACTS)[: rng.randint(1, len(_FACTS))]))
        if second_turn and agent.role is Role.FILLER and rng.random() < MISREADS:
            other = read_facts(agent.turns[0].results[0].text.split(BETWEEN_HITS)[-1])
            if other:
                return self._turn(
                    Call.of("write_cells", cells={name: other[name] for name in agent.assignment.columns})
                )
        return await self.careful.act(agent, seed)

    @staticmethod
    def _turn(call: Call) -> Turn:
        return Turn(Reply(calls=(call,)), "careless")
