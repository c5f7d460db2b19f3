"""Real airports, from the `airportsdata` package (MIT, Mike Borsetti)."""

from collections import Counter, defaultdict
from itertools import permutations
from random import Random

import airportsdata

from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.importers.listing import MIN_ROWS, Listing, build, letters
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.search.corpus import Page, terms

MAX_ROWS = 4
LARGE_REGION, DEFAULT_ROWS = 20, 200
MISSING = "N/A"
_TEXT = "It serves {City} at an elevation of {Elevation}. Its IATA code is {IATA} and its ICAO code is {ICAO}."
_SENTENCES = {
    "City": "It serves {}.",
    "Elevation": "Its elevation is {}.",
    "ICAO": "Its ICAO code is {}.",
    "IATA": "Its IATA code is {}.",
    "Time zone": "Its time zone is {}.",
}


def import_airports() -> tuple[list[Task], list[Page]]:
    """The demo's data. One task for each region with a few airports: two facts about each of them."""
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


def import_large_regions(max_rows: int | None = None) -> tuple[list[Task], list[Page]]:
    """Regions with many airports, and five facts about each. Some have no city, and most have no IATA code."""
    airports = [(frozenset(terms(own["name"])), own) for own in airportsdata.load("ICAO").values()]
    # Names that a search cannot tell apart are left out.
    names, regions = Counter(words for words, _ in airports), defaultdict(list)
    for airport in (own for words, own in airports if names[words] == 1 and own["subd"]):
        facts = airport["city"], f"{airport['elevation']:,.0f} ft", airport["icao"], airport["iata"], airport["tz"]
        regions[f"{airport['subd']}, {airport['country']}"].append((airport["name"], *(f or MISSING for f in facts)))
    listings, pages = [], []
    for region, rows in sorted(own for own in regions.items() if len(own[1]) >= LARGE_REGION):
        count = -(-len(rows) // (max_rows or DEFAULT_ROWS))
        for number in range(count):
            title = f"Airports in {region}" + f", list {letters(number + 1)}" * (count > 1)
            table = Table(("Airport", *_SENTENCES), tuple(sorted(rows)[number::count]))
            listings.append(Listing(title, [table], aliases=[region], missing=MISSING))
        for name, *cells in rows:
            known = (own.format(cell) for own, cell in zip(_SENTENCES.values(), cells, strict=True) if cell != MISSING)
            pages.append(Page(name, " ".join(known)))
    return build(listings, pages)
