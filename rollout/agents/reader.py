"""The tools that read the corpus, and what they have shown an agent."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rowcall.configs.schema import AgentsConfig
from rowcall.rollout.agents.tools import Search, ToolError, Visit
from rowcall.rollout.corpus import Corpus, Page
from rowcall.rollout.episode import Result, Turn
from rowcall.rollout.snippets import snippet

BETWEEN_HITS = "\n\n"
_FOOTER = re.compile(r"\n\(part \d+ of \d+\)$")


@dataclass(frozen=True, slots=True)
class Reader:
    corpus: Corpus
    limits: AgentsConfig

    def use(self, tool: Search | Visit) -> Result:
        return self._search(tool.query) if isinstance(tool, Search) else self._visit(tool.page, tool.part)

    def _search(self, query: str) -> Result:
        hits = self.corpus.search(query, self.limits.hits)
        text = BETWEEN_HITS.join(_show(page, snippet(page, query, self.limits.snippet_chars)) for page, _ in hits)
        pages, scores = tuple(page.address for page, _ in hits), tuple(round(score, 3) for _, score in hits)
        return Result(text or "No results.", pages, scores=scores)

    def _visit(self, address: str, part: int) -> Result:
        page = self.corpus.visit(address) or self.corpus.visit(address.strip("[]"))
        if page is None:
            raise ToolError(f"there is no page {address}. Use an address from a search result")
        size = self.limits.page_chars
        parts = max(1, -(-len(page.text) // size))
        if part > parts:
            raise ToolError(f"the page ends with part {parts}")
        footer = f"\n(part {part} of {parts})" if parts > 1 else ""
        return Result(_show(page, page.text[(part - 1) * size : part * size]) + footer, (page.address,))


def evidence(turns: Iterable[Turn]) -> Iterator[tuple[str, str]]:
    """The address and the text of each passage that these turns got back, as the agent saw it."""
    for result in (result for turn in turns for result in turn.results if result.pages):
        passages = result.text.split(BETWEEN_HITS) if len(result.pages) > 1 else [_FOOTER.sub("", result.text)]
        yield from zip(result.pages, passages, strict=False)  # a result that was cut short has lost its last hits


def _show(page: Page, text: str) -> str:
    title = "" if page.title == page.address else f" {' '.join(page.title.split())}"
    return f"[{page.address}]{title}\n{text}"
