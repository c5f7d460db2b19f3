"""The demonstrator as a finder that copies whole rows, and as a filler with a batch of them."""

import json
import re
from collections.abc import Sequence
from itertools import accumulate

from rowcall.models.calls import Call, Reply
from rowcall.rewards.scorer.cells import supports
from rowcall.rewards.scorer.values.text import normalise
from rowcall.rewards.write_log import Key
from rowcall.rollout.agents.reading import Passage, Reading, key_words, passage_of
from rowcall.rollout.agents.retrieval import evidence, without_footers
from rowcall.rollout.agents.roles import spec_of
from rowcall.rollout.episode import Agent, Gap, Trait
from rowcall.rollout.policies.demonstrator import table
from rowcall.rollout.policies.demonstrator.gold_lookup import (
    DONE,
    NOT_FOUND,
    REPHRASINGS,
    Cells,
    GoldLookup,
    best_hit,
    calls_made,
    exchanges,
    parts_of,
    report,
    visit_for,
)
from rowcall.rollout.policies.demonstrator.lists import fields_of
from rowcall.rollout.search.snippets import CUT

_Array = list[str | None]
_CALL_TOKENS, _TOOL_TOKENS, _ROWS_OF_A_LIST = 40, 50, 3
_DEAR = re.compile(r"[^A-Za-z ]")


def find(lookup: GoldLookup, agent: Agent) -> Reply:
    if not (read := [result for tool in ("search", "visit") for _, result in exchanges(agent, tool)]):
        return lookup.reply([visit_for(agent.assignment.task) or Call.of("search", query=table.lead_of(lookup, agent))])
    if lookup.follows_hops:
        return table.find(lookup, agent)
    made, checks_gaps = calls_made(agent), agent.assignment.strategy == "gaps"
    result = read[-1]
    text = without_footers(result.text) if "visit" in made and result.pages else best_hit(result)
    lines = lookup.list_reader.lines_by_row(text)
    has_more = len(lines) < len(lookup.rows) or lookup.task.leads.listed or _listed(lookup, text)
    if "visit" not in made and text.endswith(CUT) and has_more and not checks_gaps:
        return lookup.reply([Call.of("visit", page=result.pages[0])])
    rows = table.missed(lookup, agent, list(lines)) if checks_gaps else list(lines)
    own = [
        rule
        for name, rule in lookup.constraints.items()
        if name not in lookup.checks or Trait.SCHEMA not in agent.traits
    ]
    listed = _listed(lookup, text)
    arrays = [
        _copied(lookup, row, lines[row], listed)
        for row in rows
        if all(rule.met_by(lookup.rows[row].get(rule.column, "")) for rule in own)
    ]
    if left := _replies(arrays, lookup.student.max_tokens)[made.count("add_rows") :]:
        named = [array if len(array) > 1 else array[0] for array in left[0]]
        return lookup.reply([Call.of("add_rows", rows=named), *table.note_for_the_board(agent)])
    return report(agent, DONE if arrays else NOT_FOUND)


def fill(lookup: GoldLookup, agent: Agent) -> Reply:
    made, gaps = calls_made(agent), agent.assignment.gaps
    if "search" not in made:
        return lookup.reply([_search(lookup, gaps)])
    pages = _Pages(lookup, agent)
    found = {gap: pages.cells(gap) for gap in gaps}
    lacking = [gap for gap in gaps if len(found[gap]) < len(gap.columns)]
    done = {tuple(array[: len(lookup.key)]) for own, _ in exchanges(agent, "write_cells") for array in own["rows"]}
    arrays = [[*gap.row, *map(found[gap].get, agent.assignment.columns)] for gap in gaps if found[gap]]
    replies = _replies(
        [array for array in arrays if tuple(array[: len(lookup.key)]) not in done], lookup.student.max_tokens
    )
    has_turns = len(agent.turns) + max(1, len(replies)) < lookup.limits.budget("subagent_turns")
    if lacking and not done and has_turns and (calls := _within_context(lookup, agent, pages.further(lacking))):
        return lookup.reply(calls)
    if replies:
        return lookup.reply([Call.of("write_cells", rows=replies[0])])
    if Trait.STRICT in agent.traits and lacking:
        phrases = REPHRASINGS[: max(0, lookup.limits.phrasings - made.count("search"))]
        if calls := [_search(lookup, lacking, phrase) for phrase in phrases]:
            return lookup.reply(calls)
    return DONE if done else NOT_FOUND


class _Pages:
    """What a filler has read, by the row that it is about."""

    def __init__(self, lookup: GoldLookup, agent: Agent) -> None:
        self._lookup, self._reading = lookup, Reading(evidence(agent.turns))
        self._visited = {own["page"]: parts_of(result) for own, result in exchanges(agent, "visit")}
        self._best: dict[str, str] = {}
        self._alone: set[str] = set()
        for arguments, result in exchanges(agent, "search"):
            queries = arguments["query"]
            each = max(1, lookup.limits.hits // len(queries))
            self._alone.update(queries if len(queries) == 1 else ())
            if len(queries) == 1 or len(result.pages) == each * len(
                queries
            ):  # or else their order does not tell whose they are
                self._best |= zip(queries, result.pages[::each], strict=False)

    def cells(self, gap: Gap) -> Cells:
        lookup, about, cells = self._lookup, self._about(gap), Cells()
        read_whole = any(is_own and not self._unread(page, passage) for page, passage, _, is_own in about)
        for column in gap.columns:
            if (value := lookup.rows.get(gap.row, {}).get(lookup.behind(column))) is not None:
                shown = read_whole if lookup.is_missing(value) else any(supports(own[2], value) for own in about)
                cells |= {column: lookup.written(column, value)} if shown else {}
        return cells

    def further(self, gaps: Sequence[Gap]) -> list[Call]:
        """The rest of each row's own page, and otherwise a search of its own, which gets more hits."""
        calls = []
        for gap in gaps:
            parts = ((page, self._unread(page, passage)) for page, passage, _, is_own in self._about(gap) if is_own)
            visits = [Call.of("visit", page=page, **{"part": part} if part > 1 else {}) for page, part in parts if part]
            alone = [Call.of("search", query=[own]) for own in _queries(self._lookup, gap) if own not in self._alone]
            more_to_get = self._lookup.limits.hits > 1 or not any(is_own for *_, is_own in self._about(gap))
            calls += visits[:1] or alone * more_to_get
        return list(dict.fromkeys(calls))

    def _about(self, gap: Gap) -> list[tuple[str, Passage, str, bool]]:
        """Each passage with its page, its text about the row, and whether the page is the row's own."""
        subject = self._lookup.subject(gap.row)
        name, about = key_words(subject), []
        for page, passage in self._reading.naming(name):
            lines = passage.line_index(name).holding(name)
            is_own = lines[:1] == [0]
            about.append(
                (page, passage, passage.text if is_own else "\n".join(passage.lines[at] for at in lines), is_own)
            )
        if any(is_own for *_, is_own in about):
            return sorted(about, key=lambda own: len(own[1].lines[0]))
        best = {self._best[query] for query in _queries(self._lookup, gap) if query in self._best}
        hits = ((page, own) for page, own in self._reading.passages if page in best)
        lists = self._lookup.list_reader.lines_by_row
        return about + [(page, own, own.text, True) for page, own in hits if len(lists(own.text)) < _ROWS_OF_A_LIST]

    def _unread(self, page: str, passage: Passage) -> int:
        """The next part of the page to visit, or 0."""
        if page not in self._visited:
            return int(passage.text.endswith(CUT))
        part, parts = self._visited[page]
        return part + 1 if part < parts else 0


def _queries(lookup: GoldLookup, gap: Gap) -> list[str]:
    return lookup.queries(gap.row, list(map(lookup.behind, gap.columns)))


def _search(lookup: GoldLookup, gaps: Sequence[Gap], phrase: str = "{}") -> Call:
    queries = dict.fromkeys(phrase.format(query) for gap in gaps for query in _queries(lookup, gap))
    return Call.of("search", query=list(queries))


def _listed(lookup: GoldLookup, text: str) -> list[str]:
    """The columns that a list gives besides the key: those of the leads, or else those that its header names."""
    if lookup.task.leads.listed:
        return [column for column in lookup.facts if column in lookup.task.leads.listed]
    named = frozenset().union(*(fields_of(line) for line in passage_of(text).lines if "|" in line))
    return [column for column in lookup.facts if normalise(column) in named]


def _copied(lookup: GoldLookup, row: Key, line: str, listed: Sequence[str]) -> _Array:
    values = {column: lookup.rows[row][column] for column in listed if column in lookup.rows[row]}
    shown = {
        own: lookup.written(own, value)
        for own, value in values.items()
        if lookup.is_missing(value) or supports(line, value)
    }
    return [*row, *(map(shown.get, lookup.facts) if shown else ())]


def _replies(arrays: Sequence[_Array], max_tokens: int) -> list[list[_Array]]:
    """As many rows to each as will fit."""
    replies, room = list[list[_Array]](), 0.0
    for array in arrays:
        if (tokens := _tokens(json.dumps(array if len(array) > 1 else array[0], ensure_ascii=False))) > room:
            replies.append([])
            room = max_tokens - _CALL_TOKENS
        replies[-1].append(array)
        room -= tokens
    return replies


def _within_context(lookup: GoldLookup, agent: Agent, calls: Sequence[Call]) -> Sequence[Call]:
    """The first of them, for as long as their results would leave room to write."""
    limits, spec = lookup.limits, spec_of(agent)
    read = "".join(result.text for turn in agent.turns for result in turn.results)
    said = "".join(call.arguments for turn in agent.turns for call in turn.reply.calls)
    used = _tokens(spec.instructions + agent.opening + read + said) + _TOOL_TOKENS * len(spec.schemas)
    sizes = (limits.page_chars if call.name == "visit" else limits.hits * limits.snippet_chars for call in calls)
    costs = accumulate(_CALL_TOKENS + chars * _tokens(read) / max(1, len(read)) for chars in sizes)
    return calls[: sum(used + cost <= lookup.student.context - lookup.student.max_tokens for cost in costs)]


def _tokens(text: str) -> float:
    """Tokenizers spend about one on each digit or sign, and on each character of another script."""
    return len(text) / 5 + len(_DEAR.findall(text)) * 0.8
