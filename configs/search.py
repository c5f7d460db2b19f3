"""Where agents search."""

from typing import Annotated, Literal, Self

from pydantic import (
    PositiveFloat,
    model_validator,
)

from rowcall.configs.code import code_or_one_of
from rowcall.configs.section import AbsolutePath, Listed, Section, Url, Variable


class SearchConfig(Section):
    engine: Annotated[str, code_or_one_of("corpus", "serper", "tavily", "brave", "searxng", "retriever")] = "corpus"
    """`corpus` (the data set's pages), `serper`, `tavily`, `brave`, `searxng`, `retriever`, or `file.py:Class`."""
    url: Url | None = None
    """The service's address. SearXNG and a retriever need one."""
    api_key_env: Variable | None = None
    """The variable that holds its key. By default SERPER_API_KEY, TAVILY_API_KEY or BRAVE_API_KEY."""
    per_second: PositiveFloat | None = None
    """Searches a second, over all of this user's processes. By default, what the service's cheapest plan allows."""
    pages: Literal["direct", "jina"] = "direct"
    """How web pages are fetched."""
    jina_url: Url = "https://r.jina.ai"
    """The Jina reader's address. Its key, if any, is read from JINA_API_KEY."""
    jina_per_second: PositiveFloat = 0.3
    """Pages a second through Jina."""
    retry_seconds: PositiveFloat = 120
    """How long a failing service is retried."""
    blocked: Annotated[tuple[str, ...], Listed] = ("huggingface.co/datasets",)
    """Agents never see an address that contains one of these. The default covers the Hub's mirrors too."""
    cache: AbsolutePath | None = None
    """The SQLite file that records every search and page. By default, `search.sqlite` in `out`."""
    replay: bool = False
    """Answer only from that record, with no network and no key."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.engine in ("searxng", "retriever") and not self.url:
            raise ValueError(f"{self.engine} needs a url")
        return self
