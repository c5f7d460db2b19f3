"""Large tasks: a random cut of a source table, with the difficulties that real questions have."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from random import Random

from rowcall.rewards.scorer.cells import Rule, supports
from rowcall.rewards.scorer.table import Table
from rowcall.rewards.scorer.values.text import has_han, normalise, shows
from rowcall.rollout.data.tasks import Hop, Leads, Task
from rowcall.rollout.search.corpus import Corpus, Page
from rowcall.rollout.synth.conditions import bounds, equalities
from rowcall.rollout.synth.formats import formats_for
from rowcall.rollout.synth.options import Options
from rowcall.rollout.synth.pages import Titles, distractors, list_pages
from rowcall.rollout.synth.sources import Entry, Source
from rowcall.rollout.synth.wording import Wording

ATTEMPTS = 12
MIXED_IN = 0.25
"""The chance that a task of one kind also has the difficulty of each other."""
_MIXABLE = ("paged", "filter", "missing", "format", "distractor")
_TABULATED = "tabulated"
_MOST_NAMED_LISTS, _MOST_PAGES, _RIVALS = 4, 6, 20
_LEAST_FILTERED, _WITHHELD, _SPARE = 0.15, 0.1, 0.2


@dataclass(frozen=True, slots=True)
class Made:
    task: Task
    pages: Sequence[Page]
    """Those that the corpus has to gain for it."""
    fixed: Sequence[str]
    """The parts of the question that decide its answer, which a rewording has to keep."""


class _UnfitError(Exception):
    """The rows and columns that were drawn do not allow the task."""


@dataclass(frozen=True, slots=True)
class Maker:
    corpus: Corpus
    options: Options
    titles: Titles

    def make(self, source: Source, kind: str, tabulated: bool, rng: Random) -> Made | None:
        """A tabulated source has its values on the list pages too. None if no draw fits the kind."""
        chinese = rng.random() < (1 if has_han(source.key) and self.options.chinese else self.options.chinese)
        say = Wording("zh" if chinese else "en", rng if self.options.varied else None)
        mixable = [own for own in _MIXABLE if own in self.options.kinds and kind not in ("long", "composite")]
        for _ in range(ATTEMPTS):
            features = {kind, *(own for own in mixable if rng.random() < MIXED_IN), *[_TABULATED] * tabulated}
            if kind == "table" and rng.random() > MIXED_IN:
                features.add("filter")  # or else its extra rows are told by their numbers
            try:
                return _Draft(self, source, features, say, rng).finish(kind)
            except _UnfitError:
                continue
        return None


class _Draft:
    """One attempt. Each step adds to the rows, the leads and the question together, so that they cannot disagree."""

    def __init__(self, maker: Maker, source: Source, features: Collection[str], say: Wording, rng: Random) -> None:
        self._maker, self._options, self._source = maker, maker.options, source
        self._features, self._say, self._rng = features, say, rng
        self._leads = Leads(page_per_cell=source.page_per_cell)
        self._key: tuple[str, ...] = (source.key,)
        self._rules = dict(source.rules)
        self._sentences: list[str] = []
        self._pages: list[Page] = []
        self._asked: list[str] = []
        self._rows: list[dict[str, str]] = []
        self._subject = ""

    def finish(self, kind: str) -> Made:
        by_list = "composite" in self._features and self._rng.random() < 0.5
        by_field = "composite" in self._features and not by_list
        self._draw_columns(keys=1 + by_list, least=1 + by_field)
        tested = self._spare_column() if "filter" in self._features else ""
        usable = [entry for entry in self._source.entries if self._is_usable(entry, tested)]
        lists = self._lists_to_name(usable, len(self._asked) if by_field else 1)
        if by_list:
            self._key_by_list(lists, usable)
        elif lists and self._rng.random() < 0.7:
            self._name_lists(lists, usable)
        else:
            self._write_lists(usable, tested, len(self._asked) if by_field else 1)
        if tested:
            self._filter(tested)
        if by_field:
            self._key_by_field()
        if "format" in self._features:
            self._respell()
        if "missing" in self._features:
            self._mark_missing()
        return self._made(kind)

    def _draw_columns(self, keys: int, least: int) -> None:
        """Wide tables are favoured, since sources have fewer columns than real questions."""
        spare = "filter" in self._features
        most = min(self._options.max_columns - keys, len(self._source.columns) - spare)
        _require(most >= least)
        self._asked = self._rng.sample(self._source.columns, max(self._rng.randint(least, most) for _ in range(2)))

    def _spare_column(self) -> str:
        return self._rng.choice([column for column in self._source.columns if column not in self._asked])

    def _is_usable(self, entry: Entry, tested: str) -> bool:
        cells = [entry.cells.get(column) for column in self._asked]
        filled = None not in cells if "missing" in self._features else all(cells)
        return filled and bool(not tested or entry.cells.get(tested))

    def _lists_to_name(self, usable: Sequence[Entry], rows_each: int) -> Sequence[str]:
        """Some of the data set's own lists, if they can be asked for as they are."""
        if any(own in self._features for own in ("paged", _TABULATED, "hidden", "distractor")):
            return ()
        names = {entry.name for entry in usable}
        spoilt = {entry.list_title for entry in self._source.entries if entry.name not in names}
        whole = [title for title in self._source.whole_lists if title not in spoilt]
        whole = whole[self._rng.randrange(len(whole) or 1) :][: _MOST_NAMED_LISTS if self._options.varied else 1]
        sizes = accumulate(rows_each * sum(entry.list_title == title for entry in usable) for title in whole)
        fitting = [count for count, rows in enumerate(sizes, start=1) if self._fits(rows)]
        return whole[: max(fitting, default=0)]

    def _name_lists(self, lists: Sequence[str], usable: Sequence[Entry]) -> None:
        self._rows = [self._row(entry) for entry in usable if entry.list_title in lists]
        self._subject, self._leads = self._say.titles(lists), replace(self._leads, lists=tuple(lists))

    def _key_by_list(self, lists: Sequence[str], usable: Sequence[Entry]) -> None:
        _require(len(lists) > 1)
        self._name_lists(lists, usable)
        column, titles = self._new_column("list column"), {entry.name: entry.list_title for entry in usable}
        self._rows = [row | {column: titles[row[self._source.key]]} for row in self._rows]
        self._key, self._leads = (column, self._source.key), replace(self._leads, subject=self._source.key)
        self._sentences.append(self._say("by list", column=column))

    def _key_by_field(self) -> None:
        key, field, value = self._source.key, self._new_column("field column"), self._new_column("value column")
        _require(self._options.max_columns >= 3 and not self._rules.keys() & self._asked)
        fields = self._say.titles(self._asked) if self._say.language == "en" else self._say.names(self._asked)
        self._sentences.append(self._say("by field", key=key, field=field, value=value, fields=fields))
        self._rows = [{key: row[key], field: name, value: row[name]} for row in self._rows for name in self._asked]
        self._key, self._asked, self._leads = (key, field), [value], replace(self._leads, subject=key)

    def _write_lists(self, usable: list[Entry], tested: str, rows_each: int) -> None:
        """Rows of the task's own choosing, on pages that are written for it."""
        say, rng, key = self._say, self._rng, self._source.key
        title = self._hide_title(usable) if "hidden" in self._features else ""
        usable = [entry for entry in usable if not shows(title, entry.name)]
        spare = round(_SPARE * len(usable)) if "distractor" in self._features else 0
        least = -(-self._options.min_rows // rows_each)
        most = min(self._options.max_rows // rows_each, len(usable) - spare)
        _require(most >= least)
        filtered = bool(tested) or "table" in self._features
        chosen = set(rng.sample(range(len(usable)), most if filtered else rng.randint(least, most)))
        self._rows = [self._row(entry) for at, entry in enumerate(usable) if at in chosen]
        if not title:
            title = self._maker.titles.new(key, say)
            self._subject = say.titles([title])
        header = self._tabulate(tested) if _TABULATED in self._features else []
        count = rng.randint(2, max(2, min(_MOST_PAGES, len(self._rows) // 10))) if "paged" in self._features else 1
        cells = [[row.get(column, "") for column in header or [key]] for row in self._rows]
        self._pages = list_pages(title, cells, header, count, say)
        self._leads = replace(self._leads, lists=tuple(page.title for page in self._pages))
        self._sentences += [say("over pages", count=count)] * (count > 1)
        if spare:
            others = [entry.name for at, entry in enumerate(usable) if at not in chosen][:spare]
            self._pages += distractors(title, [row[key] for row in self._rows], others, say, rng)
        if "table" in self._features and not tested:
            self._leads = replace(self._leads, listed=(*self._leads.listed, header[0]))
            self._filter(header[0])

    def _tabulate(self, tested: str) -> list[str]:
        """The page's header. It has columns that are not asked for, and may lack one that is."""
        number, columns = self._new_column("number column"), list(self._source.columns)
        if "missing" in self._features:
            for row in self._rng.sample(self._rows, round(_WITHHELD * len(self._rows))):
                row[self._rng.choice(self._asked)] = ""
        elif len(self._asked) > 1 and self._rng.random() < 0.4:
            columns.remove(self._rng.choice(self._asked))
        self._rows = [row | {number: str(at)} for at, row in enumerate(self._rows, start=1)]
        listed = [column for column in (*self._asked, tested) if column in columns]
        self._leads = replace(self._leads, listed=tuple(listed))
        return [number, self._source.key, *columns]

    def _hide_title(self, usable: Sequence[Entry]) -> str:
        """The list is named after a row, which the question only describes."""
        say, key = self._say, self._source.key
        for entry in self._rng.sample(usable, min(len(usable), ATTEMPTS)):
            column, pattern = self._rng.choice(self._source.columns), say("named after", name="{name}")
            hop = Hop(f"{column} {entry.cells.get(column)}", entry.name)
            title = pattern.format(name=entry.name)
            if self._identifies(entry, column, hop) and self._maker.titles.claim(title, say):
                self._subject, self._leads = say.titles([pattern.format(name="X")]), replace(self._leads, hops=(hop,))
                self._sentences.append(say("hidden", key=key, column=column, value=entry.cells[column]))
                return title
        raise _UnfitError

    def _identifies(self, entry: Entry, column: str, hop: Hop) -> bool:
        """Whether the value leads to this row, and no page gives it for anything else."""
        value = entry.cells.get(column)
        if not value or shows(entry.name, value) or shows(value, entry.name):
            return False
        if sum(supports(other.cells.get(column, ""), value) for other in self._source.entries) > 1:
            return False
        hits = (hit.page for query in (hop.query, value) for hit in self._maker.corpus.search(query, _RIVALS))
        texts = [f"{page.title}\n{page.text}" for page in hits]
        rivals = (text for text in texts if shows(text, value) and not shows(text, entry.name))
        return bool(texts) and shows(texts[0], entry.name) and not any(rivals)

    def _filter(self, column: str) -> None:
        values, names = [row[column] for row in self._rows], [row[self._source.key] for row in self._rows]
        dropped = max(1, round(_LEAST_FILTERED * len(values)))
        choices = [*equalities(column, values, names, least=dropped)] or [*bounds(column, values)]
        for constraint in self._rng.sample(choices, min(len(choices), ATTEMPTS)):
            kept = [row for row in self._rows if constraint.met_by(row[column])]
            if self._fits(len(kept)) and len(kept) <= len(values) - dropped:
                candidates = Table((self._source.key, column), tuple(zip(names, values, strict=True)))
                self._rows, self._leads = kept, replace(self._leads, constraints=(constraint,), candidates=candidates)
                self._sentences.append(self._say("only", condition=self._say.condition(constraint)))
                return
        raise _UnfitError

    def _respell(self) -> None:
        for column in self._asked:
            if fitting := formats_for([row[column] for row in self._rows if row[column]]):
                chosen = self._rng.choice(fitting)
                self._rows = [row | {column: chosen.values.get(row[column], "")} for row in self._rows]
                self._rules[column] = Rule(("exact_match",))
                self._sentences.append(self._say(chosen.phrase, column=column, detail=chosen.detail))
                self._leads = replace(self._leads, formats=(*self._leads.formats, self._sentences[-1]))
        _require(bool(self._leads.formats))

    def _mark_missing(self) -> None:
        mark, cells = self._say("mark"), [row[column] for row in self._rows for column in self._asked]
        _require(0 < cells.count("") < len(cells) / 2 and normalise(mark) not in map(normalise, cells))
        self._rows = [row | {column: row[column] or mark for column in self._asked} for row in self._rows]
        self._sentences.append(self._say("missing on page" if self._leads.listed else "missing", mark=f'"{mark}"'))
        self._leads = replace(self._leads, missing=mark)

    def _made(self, kind: str) -> Made:
        say, source, columns = self._say, self._source, (*self._key, *self._asked)
        header = say.names(columns)
        ask = say("ask", subject=self._subject, columns=header, key=source.key)
        question = say("space").join(filter(None, (ask, *self._sentences, say("closing"))))
        secrets = (*(row[source.key] for row in self._rows), *(hop.finds for hop in self._leads.hops))
        _require(self._fits(len(self._rows)) and not any(shows(question, name) for name in secrets))
        task = Task(
            id=f"{self._leads.lists[0]}: {', '.join(self._asked)} ({kind})",
            split=source.split,
            question=question,
            key=self._key,
            gold=Table(columns, tuple(tuple(row[column] for column in columns) for row in self._rows)),
            rules={column: rule for column, rule in self._rules.items() if column in columns},
            stratum=kind,
            family=min(source.families),
            leads=self._leads,
        )
        return Made(task, self._pages, (self._subject, header, *self._sentences))

    def _row(self, entry: Entry) -> dict[str, str]:
        return {self._source.key: entry.name, **entry.cells}

    def _new_column(self, phrase: str) -> str:
        name = self._say(phrase)
        _require(normalise(name) not in map(normalise, (self._source.key, *self._source.columns)))
        return name

    def _fits(self, rows: int) -> bool:
        return self._options.min_rows <= rows <= self._options.max_rows


def _require(condition: bool) -> None:
    if not condition:
        raise _UnfitError
