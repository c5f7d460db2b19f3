"""The demo's data: real airports, from the `airportsdata` package (MIT, Mike Borsetti)."""

from collections import Counter, defaultdict
from itertools import permutations
from random import Random

import airportsdata

from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.importers.listing import MIN_ROWS, Listing, build
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Page

MAX_ROWS = 4


def import_airports() -> tuple[list[Task], list[Page]]:
    """One task for each region with a few airports: two facts about each of them."""
    airports = airportsdata.load("IATA").values()
    names = Counter(airport["name"] for airport in airports)
    regions, pages = defaultdict(list), []
    for airport in airports:
        name, region = airport["name"], f"{airport['subd']}, {airport['country']}"
        facts = {
            "Airport": name,
            "City": airport["city"],
            "IATA": airport["iata"],
            "ICAO": airport["icao"],
            "Elevation": f"{airport['elevation']:.0f} ft",
        }
        regions[region].append(facts if names[name] == 1 and airport["subd"] and airport["city"] else None)
    listings = []
    for region, members in sorted(regions.items()):
        rows = [facts for facts in members if facts]
        if len(rows) == len(members) and MIN_ROWS <= len(rows) <= MAX_ROWS:
            columns = ("Airport", *Random(region).choice(list(permutations(("City", "IATA", "ICAO", "Elevation"), 2))))
            table = Table(columns, tuple(tuple(facts[column] for column in columns) for facts in rows))
            listings.append(Listing(f"Airports in {region}", [table]))
            pages += [Page(facts["Airport"], _TEXT.format_map(facts)) for facts in rows]
    return build(listings, pages)


_TEXT = "It serves {City} at an elevation of {Elevation}. Its IATA code is {IATA} and its ICAO code is {ICAO}."
