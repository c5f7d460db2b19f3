"""GAIA, BrowseComp-ZH and xbench-DeepSearch: test sets of questions with one short answer, for the live web."""

from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from rowcall.configs.errors import InputError
from rowcall.rollout.data.importers.imported import Imported, checked_task
from rowcall.rollout.data.importers.sources import data_files, read_records
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.store.cipher import decrypt, digest


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Gaia(_Record):
    task_id: str
    question: str = Field(validation_alias=AliasChoices("Question", "question"))
    answer: str | None = Field(None, validation_alias=AliasChoices("Final answer", "answer"))
    level: str = Field(validation_alias="Level")
    file_name: str | None = None


class _BrowseComp(_Record):
    question: str = Field(validation_alias="Question")
    answer: str = Field(validation_alias="Answer")
    canary: str = Field(min_length=1)


class _Xbench(_Record):
    id: str
    prompt: str
    answer: str
    canary: str = Field(min_length=1)


def import_gaia(source: Path) -> Imported:
    paths = data_files(source, "metadata.parquet", "metadata.jsonl", "*.jsonl")
    read = [entry for path in paths for entry in read_records(path, _Gaia)]
    answered = [(place, r) for place, r in read if (r.answer or "").strip() not in ("", "?")]
    tasks = {
        r.task_id: checked_task(
            place, id=r.task_id, question=r.question, answers=(r.answer,), stratum=f"level {r.level}"
        )
        for place, r in answered
        if not r.file_name
    }
    skipped = {
        "with a hidden answer": len(read) - len(answered),
        "with an attachment": sum(bool(r.file_name) for _, r in answered),
    }
    return Imported(list(tasks.values()), skipped=skipped)


def import_browsecomp_zh(source: Path) -> Imported:
    """The Hub has the set as Parquet. The repository has it as a workbook, beside a sample in JSON."""
    paths = data_files(source, "*.parquet", "*encrypted*", "*.xlsx", "*")
    records = [entry for path in paths for entry in read_records(path, _BrowseComp)]
    return Imported([
        _decrypted(place, f"browsecomp-zh-{number}", r.question, r.answer, r.canary, digest(r.canary))
        for number, (place, r) in enumerate(records, start=1)
    ])  # fmt: skip


def import_xbench(source: Path) -> Imported:
    """Each release is a file, and a stratum."""
    return Imported([
        _decrypted(place, f"{path.stem}-{r.id}", r.prompt, r.answer, r.canary, r.canary.encode(), path.stem)
        for path in data_files(source, "DeepSearch*", "*")
        for place, r in read_records(path, _Xbench)
    ])  # fmt: skip


def _decrypted(place: str, id: str, question: str, answer: str, canary: str, key: bytes, stratum: str = "") -> Task:
    """Some copies are passed around decrypted. They are stored encrypted all the same."""
    if question.isascii():
        try:
            question, answer = decrypt(question, key), decrypt(answer, key)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
    return checked_task(
        place, id=id, question=question.strip(), answers=(answer.strip(),), stratum=stratum, canary=canary
    )
