"""WideSearch's answer files: a response to a task on each line."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from rowcall.configs.errors import InputError, suggest
from rowcall.rewards.scorer.answers import answer_in
from rowcall.rewards.scorer.markdown import table_in, without_thinking, write_table
from rowcall.rewards.scorer.table import Table
from rowcall.rollout.data.dataset import Dataset
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Episode
from rowcall.rollout.store.jsonl import read_numbered, write_jsonl

MAX_RESPONSE_CHARS = 16_000_000
_NO_MARKUP = str.maketrans("|`<", "/'‹")


@dataclass(frozen=True, slots=True)
class Response:
    instance_id: str
    response: str
    trial_idx: int


class _Line(BaseModel):
    """With the names that DeepWideSearch's runs use too."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    instance_id: str
    response: str | None = None
    trial_idx: int | None = Field(None, validation_alias=AliasChoices("trial_idx", "rollout_id"))
    messages: list[dict[str, Any]] | None = None
    prediction: str | None = None

    def text(self) -> str | None:
        if "response" in self.model_fields_set:
            return self.response or ""
        if self.messages:  # a prompt may hold an example answer, and a tool's result the gold
            last = self.messages[-1]
            return last["content"] if last.get("role") == "assistant" and isinstance(last.get("content"), str) else ""
        return self.prediction


def read_responses(path: Path, dataset: Dataset) -> Iterator[Response]:
    seen = Counter[str]()
    for place, line in read_numbered(path, _Line):
        if line.instance_id not in dataset.tasks:
            hint = suggest(line.instance_id, list(dataset.tasks)[:1000]).partition("Choose")[0]
            raise InputError(f"{place}: {dataset.folder} has no task {line.instance_id}. {hint}".strip())
        if (text := line.text()) is None:
            raise InputError(f"{place}: response: Field required")
        if len(text) > MAX_RESPONSE_CHARS:
            raise InputError(f"{place}: the response is longer than the limit of {MAX_RESPONSE_CHARS:,} characters")
        yield Response(line.instance_id, text, seen[line.instance_id] if line.trial_idx is None else line.trial_idx)
        seen[line.instance_id] += 1


def submission(task: Task, response: str) -> tuple[Table, str]:
    """The table and the words to grade. WideSearch takes a response's first table, and DeepWideSearch its last."""
    said = without_thinking(response)
    return (Table(), answer_in(said)) if task.answers else (table_in(said, last=bool(task.entities)), said)


def write_responses(path: Path, episodes: Iterable[Episode], dataset: Dataset) -> None:
    write_jsonl(path, (_line(e, deep=bool(dataset.tasks[e.task_id].answers)) for e in episodes if e.score))


def _line(episode: Episode, deep: bool) -> dict[str, object]:
    text = episode.answer
    if table := None if deep else episode.table():  # the words may name the entity, but may not hold another table
        text = f"{text.translate(_NO_MARKUP)}\n\n{write_table(table) if table.columns else ''}".strip()
    line: dict[str, object] = {"instance_id": episode.task_id, "response": text, "trial_idx": episode.trial}
    return line | {"canary": episode.canary} if episode.canary else line
