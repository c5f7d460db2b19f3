"""MuSiQue and HotpotQA: questions that take several hops, with the paragraphs that they come with as the corpus."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field

from rowcall.rollout.data.importers.imported import Imported, checked_task
from rowcall.rollout.data.importers.sources import data_files, read_records
from rowcall.rollout.data.importers.splits import link_families, split_by_file
from rowcall.rollout.data.tasks import Leads, Task
from rowcall.rollout.search.corpus import Page


@dataclass(frozen=True, slots=True)
class _Question:
    task: Task
    pages: list[Page]
    support: list[str]


class _Paragraph(BaseModel):
    title: str
    paragraph_text: str
    is_supporting: bool = False


class _Hop(BaseModel):
    question: str
    answer: str


class _Musique(BaseModel):
    id: str
    question: str
    paragraphs: list[_Paragraph]
    answer: str = ""
    answer_aliases: list[str] = []
    answerable: bool = True
    question_decomposition: list[_Hop] = []

    def convert(self, place: str) -> _Question | None:
        if not (self.answerable and self.answer.strip()):
            return None
        hops = self.question_decomposition
        earlier = {f"#{number}": hop.answer for number, hop in enumerate(hops, start=1)}
        queries = [re.sub(r"#\d", lambda m: earlier.get(m[0], ""), hop.question).replace(" >> ", " ") for hop in hops]
        task = checked_task(
            place,
            id=self.id,
            question=self.question,
            answers=(self.answer, *filter(str.strip, self.answer_aliases)),
            stratum=f"musique_{len(hops)}",
            leads=Leads(tuple(queries)),
        )
        support = [f"{part.title} {part.paragraph_text}" for part in self.paragraphs if part.is_supporting]
        return _Question(task, [Page(part.title, part.paragraph_text) for part in self.paragraphs], support)


class _Context(BaseModel):
    title: list[str]
    sentences: list[list[str]]


class _Facts(BaseModel):
    title: list[str]


class _Hotpot(BaseModel):
    """The authors' JSON holds pairs, and the Hub's Parquet holds columns."""

    id: str = Field(validation_alias=AliasChoices("_id", "id"))
    question: str
    context: list[tuple[str, list[str]]] | _Context
    answer: str | None = None
    type: str | None = None
    supporting_facts: list[tuple[str, int]] | _Facts = []

    def convert(self, place: str) -> _Question | None:
        if not (self.answer and self.answer.strip()):
            return None
        context, facts = self.context, self.supporting_facts
        passages = zip(context.title, context.sentences, strict=True) if isinstance(context, _Context) else context
        support = list(dict.fromkeys(facts.title if isinstance(facts, _Facts) else (title for title, _ in facts)))
        # A page's title may be the very answer, so the demonstrator asks with the question's own words first.
        leads = Leads((self.question, *support))
        stratum = f"hotpot_{self.type}"
        task = checked_task(
            place, id=self.id, question=self.question, answers=(self.answer,), stratum=stratum, leads=leads
        )
        return _Question(task, [Page(title, "".join(sentences)) for title, sentences in passages], support)


def import_musique(source: Path) -> Imported:
    return _import(data_files(source, "musique_ans*", "musique*", "*"), _Musique)


def import_hotpotqa(source: Path) -> Imported:
    return _import(data_files(source, "distractor/*", "hotpot*", "*"), _Hotpot)


def _import(paths: list[Path], kind: type[_Musique] | type[_Hotpot]) -> Imported:
    read = {path: list(_questions(path, kind)) for path in paths if not path.stem.endswith("_corpus")}
    # HotpotQA's fullwiki files ask the distractor files' questions again.
    questions = {question.task.id: (path, question) for path in reversed(read) for question in read[path] if question}
    families = link_families({id: question.support for id, (_, question) in questions.items()})
    splits = split_by_file({id: path for id, (path, _) in questions.items()}, families)
    tasks = [replace(question.task, split=splits[id], family=families[id]) for id, (_, question) in questions.items()]
    pages = dict.fromkeys(page for _, question in questions.values() for page in question.pages)
    unanswered = sum(found.count(None) for found in read.values())
    return Imported(tasks, list(pages), {"without an answer": unanswered})


def _questions(path: Path, kind: type[_Musique] | type[_Hotpot]) -> Iterator[_Question | None]:
    for place, record in read_records(path, kind):
        yield record.convert(place)
