"""A search engine of your own: here, SQLite's full-text search.

    rowcall eval MODEL --data DATA search.engine=examples/custom_search.py:Almanac

Run this file to see what agents would be given.
"""

import asyncio
import re
import sqlite3
from pathlib import Path
from tempfile import TemporaryDirectory

from rowcall.configs.search import SearchConfig
from rowcall.rollout.search.web.web import open_web

PAGES = {
    "Quillon Mill": "Quillon Mill stands on the river Ebb. It grinds rye.",
    "Marlowby Mill": "Marlowby Mill is a windmill. It grinds spelt.",
    "Mills of the valley": "The valley has two mills: Quillon and Marlowby.",
}


class Almanac:
    def __init__(self) -> None:
        self.database = sqlite3.connect(":memory:")
        self.database.execute("CREATE VIRTUAL TABLE pages USING fts5(title, text)")
        self.database.executemany("INSERT INTO pages VALUES (?, ?)", PAGES.items())

    def search(self, query: str, limit: int) -> list[dict[str, str]]:
        """The best pages first. A model writes the query, so it is quoted word by word."""
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)) or '""'
        found = self.database.execute("SELECT title, text FROM pages(?) ORDER BY rank LIMIT ?", (words, limit))
        return [{"title": title, "text": text} for title, text in found]

    def visit(self, address: str) -> dict[str, str] | None:
        """A page's address is its `url`, or its title if it has none."""
        found = self.database.execute("SELECT text FROM pages WHERE title = ?", (address,)).fetchone()
        return {"title": address, "text": found[0]} if found else None


async def main() -> None:
    with TemporaryDirectory() as scratch:
        async with open_web(SearchConfig(engine=f"{__file__}:Almanac"), Path(scratch) / "search.sqlite") as web:
            [best] = await web.search("Which mill grinds spelt?", 1)
            print(await web.visit(best.page.address))


if __name__ == "__main__":
    asyncio.run(main())
