"""The tools that read pages, and what they have shown an agent."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rowcall.configs.agents import AgentsConfig, SkillsConfig
from rowcall.configs.search import SearchConfig
from rowcall.models.export.package import Brief
from rowcall.rollout.agents.custom.tool import CustomTool
from rowcall.rollout.agents.custom.toolbox import open_tools
from rowcall.rollout.agents.skills.bank import Banks, load_banks
from rowcall.rollout.agents.tools import CustomCall, Search, ToolError, Visit, VisitFor
from rowcall.rollout.concurrency import together
from rowcall.rollout.episode import Result, Turn
from rowcall.rollout.search.corpus import Corpus, Hit, Page
from rowcall.rollout.search.layout import has_rows
from rowcall.rollout.search.parts import parts, parts_about
from rowcall.rollout.search.snippets import clip, snippet
from rowcall.rollout.search.web.errors import UnavailableError
from rowcall.rollout.search.web.record import RECORD
from rowcall.rollout.search.web.web import Web, open_web

BETWEEN_HITS = "\n\n"
_CALL_CHARS = 200
_SAME_GOAL = "\n(keep the goal for other parts)"
_FOOTERS = re.compile(rf"(?:\n\((?:part \d+ of \d+|\d+ \w+ left)\)|{re.escape(_SAME_GOAL)})+$")


@dataclass(frozen=True, slots=True)
class RetrievalTools:
    pages: Corpus | Web
    limits: AgentsConfig
    skills: Banks | None = None
    custom: Mapping[str, CustomTool] = field(default_factory=dict, kw_only=True)
    briefs: Mapping[str, Brief] = field(default_factory=dict, kw_only=True)
    """An export's own prompts, in place of this release's."""

    async def use(self, tool: Search | Visit) -> Result:
        try:
            return await (self._search(tool.queries) if isinstance(tool, Search) else self._visit(tool))
        except UnavailableError as error:
            raise ToolError(str(error)) from None

    async def call(self, call: CustomCall) -> Result:
        """What comes back counts as read. Where that is not pages, the call itself is its address."""
        found, size = await self.custom[call.tool].run(call.arguments), self.limits.page_chars
        if not found:
            return Result("No results.")
        if isinstance(found, str):
            found = [Page(_as_written(call), found)]
        pages = found[: max(1, size // self.limits.snippet_chars)]
        # A blank line would pass for the start of the next page.
        texts = (re.sub(r"\n\s*\n", "\n", _show(page, clip(page.text, size // len(pages)))).strip() for page in pages)
        footer = f"\n({len(found) - len(pages)} pages left)" if len(found) > len(pages) else ""
        return Result(BETWEEN_HITS.join(texts) + footer, tuple(page.address for page in pages))

    async def _search(self, queries: list[str]) -> Result:
        """A passage that several queries find is shown once. A query that fails costs the others nothing."""
        each, shown, failures = max(1, self.limits.hits // len(queries)), dict[tuple[str, str], float](), []

        async def hits_for(query: str) -> list[Hit]:
            if not isinstance(pages := self.pages, Web):  # in millions of pages, a search would hold up every agent
                return (
                    await asyncio.to_thread(pages.search, query, each) if pages.is_large else pages.search(query, each)
                )
            try:  # all its hits are asked for, so that the record has them when the query is made on its own
                return (await pages.search(query, self.limits.hits))[:each]
            except UnavailableError as error:
                failures.append(error)
                return []

        found = await together(map(hits_for, queries)) if queries[1:] else [await hits_for(queries[0])]
        if len(failures) == len(queries):
            raise failures[0]
        for query, hits in zip(queries, found, strict=True):
            for page, score in hits:
                passage = _show(page, snippet(page, query, self.limits.snippet_chars))
                shown.setdefault((page.address, passage), round(score, 3))
        text = BETWEEN_HITS.join(passage for _, passage in shown)
        return Result(text or "No results.", tuple(address for address, _ in shown), scores=tuple(shown.values()))

    async def _visit(self, tool: Visit) -> Result:
        pages, bare, size = self.pages, tool.page.strip("[]"), self.limits.page_chars
        page = await pages.visit(bare) if isinstance(pages, Web) else pages.visit(tool.page) or pages.visit(bare)
        if page is None:
            raise ToolError(f"there is no page {tool.page}. Use an address from a search result")
        # All that prose has about a goal fits in one part, so a later part is one of the page itself.
        goal = tool.goal if isinstance(tool, VisitFor) and (tool.part == 1 or has_rows(page.text)) else ""
        texts = parts_about(page, goal, size) if goal else parts(page.text, size)
        if tool.part > len(texts):
            raise ToolError(f"the page ends with part {len(texts)}")
        footer = _SAME_GOAL * bool(goal) + f"\n(part {tool.part} of {len(texts)})" if len(texts) > 1 else ""
        return Result(_show(page, texts[tool.part - 1]) + footer, (page.address,))


@asynccontextmanager
async def open_retrieval(
    agents: AgentsConfig, search: SearchConfig, skills: SkillsConfig, corpus: Callable[[], Corpus], out: Path
) -> AsyncIterator[RetrievalTools]:
    """The skills are read once, here, so nothing that happens later changes them."""
    banks = load_banks(skills) if agents.has("skills") else None
    async with AsyncExitStack() as stack, open_tools(agents) as (settled, custom):
        if search.engine == "corpus":
            yield RetrievalTools(corpus(), settled, banks, custom=custom)
        else:
            web = await stack.enter_async_context(open_web(search, search.cache or out / RECORD))
            yield RetrievalTools(web, settled, banks, custom=custom)


def evidence(turns: Iterable[Turn]) -> Iterator[tuple[str, str]]:
    """The address and the text of each passage that these turns got back, as the agent saw it."""
    for result in (result for turn in turns for result in turn.results if result.pages):
        text = without_footers(result.text)
        passages = text.split(BETWEEN_HITS) if len(result.pages) > 1 else [text]
        yield from zip(result.pages, passages, strict=False)  # a result that was cut short has lost its last hits


def without_footers(text: str) -> str:
    return _FOOTERS.sub("", text) if text.endswith(")") else text


def _as_written(call: CustomCall) -> str:
    arguments = (f"{name}={json.dumps(own, ensure_ascii=False)}" for name, own in json.loads(call.arguments).items())
    return f"{call.tool}({clip(' '.join(', '.join(arguments).split()), _CALL_CHARS)})"


def _show(page: Page, text: str) -> str:
    title = "" if page.title == page.address else f" {' '.join(page.title.split())}"
    return f"[{page.address}]{title}\n{text}"
