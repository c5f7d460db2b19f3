"""A made-up world in which another search helps only sometimes, and a player that searches too much.

A town has three pages. One of them may hold its facts, and each of the others says whether to look further.
"""

from random import Random

from rowcall.models.calls import Call, Reply
from rowcall.rollout.data.importers.listing import build
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Role, Turn
from rowcall.rollout.search.corpus import Page
from rowcall.scripts.bench.towns import Flawed, facts_text, read_facts, town_listings

ROWS = 3
NEEDLESS_SEARCHES = 0.7
_PAGES = ("", " archive", " notes")
_WHERE_FACTS_ARE = {0: 0.5, 1: 0.25, 2: 0.1, None: 0.15}
_MOVED, _LOST = "Moved to the next page.", "Lost for good."


def make_archives(lists: int) -> tuple[list[Task], list[Page]]:
    rng, listings, pages = Random(0), list(town_listings(lists, (ROWS,))), []
    for town, *facts in (row for listing in listings for row in listing.tables[0].rows):
        [place] = rng.choices(list(_WHERE_FACTS_ARE), list(_WHERE_FACTS_ARE.values()))
        for number, suffix in enumerate(_PAGES):
            ahead = place is not None and number < place
            text = facts_text(facts) if number == place else _MOVED if ahead else _LOST
            pages.append(Page(f"{town}{suffix or ' page'}", text))  # BM25 would always favour a shorter title
    return build(listings, pages)


class Restless(Flawed):
    """Its fillers follow every lead, and often search on when they have the facts or know that there are none."""

    async def act(self, agent: Agent, seed: int, tool: str = "") -> Turn:
        if agent.role is not Role.FILLER:
            return await self.careful.act(agent, seed)
        read = [turn.results[0].text for turn in agent.turns]
        goes_on = not read or _MOVED in read[-1] or Random(seed).random() < NEEDLESS_SEARCHES
        if goes_on and len(read) < len(_PAGES):
            call = Call.of("search", query=agent.assignment.row[0] + _PAGES[len(read)])
        elif facts := read_facts(" ".join(read)):
            call = Call.of("write_cells", cells=facts)
        else:
            return Turn(Reply("Not found."), "restless")
        return Turn(Reply(calls=(call,)), "restless")
