"""A model that decides what rules cannot, on any OpenAI-compatible endpoint or on an engine.

Texts come from the policy, which would gain by talking the judge round. So each is also asked about beside a decoy
that nothing can match. If the judge accepts a decoy, the batch is halved until the text that swayed it stands alone,
and that text is wrong.
"""

import asyncio
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any

from rapidfuzz import fuzz, process, utils

from rowcall.configs.errors import ContextOverflowError, OutageError, RefusedError
from rowcall.configs.model import JudgeConfig
from rowcall.models.chat import ControlEscaper, load_chat_format
from rowcall.models.client import EngineClient, on_one_replica
from rowcall.models.engine.process import embedded_engine
from rowcall.models.providers import text_of
from rowcall.rewards.scorer.markdown import without_thinking
from rowcall.rewards.scorer.verdicts import Question, Subject
from rowcall.rollout.concurrency import together
from rowcall.rollout.store.cache import Cache, id_of
from rowcall.rollout.store.files import cache_folder

ATTEMPTS = 3
MAX_REFERENCES, SHORTLIST = 300, 30
"""Among more references than the first, a text is shown only those that are most like it."""
DECOY = "Quillon Vasterby 7431"
_PROMPT = (Path(__file__).parent / "judge.md").read_text(encoding="utf-8")
_TASKS: dict[Subject, str] = {
    "column": "Each text heads a column of a table. It matches the reference that heads the same column.",
    "key": "Each text names a row of a table. It matches the reference that names the very same thing.",
    "cell": "Each text is a cell of a table. It matches a reference that gives the same value.",
    "answer": "Each text answers a question. It matches a reference that gives the same answer.",
    "entity": "Each text responds to a question whose subject had to be worked out. It matches a reference if it "
    "is plainly about that subject, and about no rival one.",
}
_escape = ControlEscaper()


class Judge:
    def __init__(self, client: EngineClient, config: JudgeConfig, cache: Cache) -> None:
        self._client, self._config, self._cache = client, config, cache
        self._places = asyncio.Semaphore(config.concurrency)

    async def decide(self, questions: Collection[Question]) -> dict[Question, str | None]:
        """The reference that each text matches. A batch never mixes the texts of two calls."""
        shown = {question: _shown(question) for question in questions}
        ids = {question: self._id(question, references) for question, references in shown.items()}
        alike, size = defaultdict(list), self._config.batch
        async with self._cache.claim(ids.values()) as missing:
            for question in sorted(questions, key=ids.__getitem__):
                if ids[question] in missing:
                    alike[question.subject, question.guideline].append((ids[question], question, shown[question]))
            batches = (items[at : at + size] for items in alike.values() for at in range(0, len(items), size))
            await together(map(self._judge, batches))
        return {question: (None, *shown[question])[self._cached(ids[question]) or 0] for question in questions}

    async def _judge(self, batch: Sequence[tuple[str, Question, Sequence[str]]]) -> None:
        items = {_label(id): (question.text, references) for id, question, references in batch}
        decoys = {_label(f"decoy {id}"): (question.text, (DECOY,)) for id, question, _ in batch}
        try:
            verdicts = await self._ask(batch[0][1], dict(sorted((items | decoys).items())))
        except ContextOverflowError:
            if len(batch) == 1:
                raise
            return await self._judge_halves(batch)
        swayed = any(verdicts[label] for label in decoys)
        if swayed and len(batch) > 1:
            return await self._judge_halves(batch)
        self._cache.put([(id, 0 if swayed else verdicts[_label(id)]) for id, _, _ in batch])

    async def _judge_halves(self, batch: Sequence[tuple[str, Question, Sequence[str]]]) -> None:
        await together(map(self._judge, (batch[: len(batch) // 2], batch[len(batch) // 2 :])))

    async def _ask(self, like: Question, items: dict[str, tuple[str, Sequence[str]]]) -> dict[str, int]:
        messages = [
            {"role": "system", "content": _PROMPT.format(task=_TASKS[like.subject])},
            {"role": "user", "content": _escape(json.dumps(_request(like.guideline, items), ensure_ascii=False))},
        ]
        choices = {label: len(references) for label, (_, references) in items.items()}
        if self._config.api == "tokens":
            async with self._places:
                return await self._constrained(messages[0]["content"], messages[1]["content"], choices)
        for _ in range(ATTEMPTS):
            body = {"model": self._config.name, "messages": messages, "temperature": self._config.temperature}
            async with self._places:
                reply = await self._client.chat(body)
            said = text_of(reply["choices"][0]["message"].get("content"))
            try:
                return _read_verdicts(said, choices)
            except ValueError as error:
                problem = str(error)
                messages += [{"role": "assistant", "content": said}, {"role": "user", "content": f"Invalid: {problem}"}]
        raise OutageError(f"the judge {self._config.name} gave no valid verdicts in {ATTEMPTS} attempts: {problem}")

    async def _constrained(self, instructions: str, request: str, choices: dict[str, int]) -> dict[str, int]:
        """The reply is written for the model, which chooses only its numbers. So it is always valid."""
        chat, verdicts = load_chat_format(self._config.name, False), dict[str, int]()
        encode = partial(chat.tokenizer.encode, add_special_tokens=False)
        ids = chat.opening(instructions, request, ())
        if len(ids) + len(encode(json.dumps(choices))) + len(choices) >= self._config.context:
            raise ContextOverflowError(f"the judge {self._config.name} reads only {self._config.context} tokens")
        with on_one_replica():
            for label, most in choices.items():
                ids += encode(f'{" " if verdicts else "{"}"{label}":')
                left, at = {number: encode(f" {number},") for number in range(most + 1)}, 0
                while len(left) > 1:
                    if len(allowed := {own[at] for own in left.values()}) > 1:
                        token = await self._client.choose(self._config.name, ids + left[min(left)][:at], allowed)
                        left = {number: own for number, own in left.items() if own[at] == token}
                    at += 1
                [(verdicts[label], written)] = left.items()
                ids += written
        return verdicts

    def _id(self, question: Question, references: Sequence[str]) -> str:
        """The cache holds no text, so it cannot leak an encrypted benchmark."""
        judge = self._config.name, self._config.temperature, _PROMPT, _TASKS[question.subject]
        return id_of([*judge, question.guideline, question.text, references])

    def _cached(self, id: str) -> int | None:
        row = self._cache.get(id)
        return int(row[0]) if row else None


@asynccontextmanager
async def open_judge(config: JudgeConfig) -> AsyncIterator[Judge]:
    """A judge that is down is an error at once, whether or not the first answers would need it."""
    if config.url is None:
        with embedded_engine(config.name) as url:
            async with open_judge(config.model_copy(update={"url": url})) as judge:
                yield judge
        return
    async with EngineClient.for_model(config, retry_seconds=2) as probe:
        try:
            await probe.ping()
        except RefusedError as error:
            if error.status in (401, 403):  # any other refusal only says that it does not list its models
                raise
    with closing(Cache(config.cache or cache_folder() / "judge.sqlite", "verdicts_v1", ["verdict"])) as cache:
        async with EngineClient.for_model(config) as client:
            if config.api == "tokens":
                config = config.model_copy(update={"context": await client.context(config.name, config.context)})
            yield Judge(client, config, cache)


def _shown(question: Question) -> list[str]:
    references = sorted(question.references)
    if len(references) <= MAX_REFERENCES:
        return references
    alike = process.extract(
        question.text, references, scorer=fuzz.WRatio, processor=utils.default_process, limit=SHORTLIST
    )
    return sorted(reference for reference, _, _ in alike)


def _label(id: str) -> str:
    """It depends on the references, so a text cannot know what its own verdict is filed under."""
    return hashlib.sha256(id.encode()).hexdigest()[:8]


def _request(guideline: str, items: dict[str, tuple[str, Sequence[str]]]) -> dict[str, Any]:
    longest = max((references for _, references in items.values()), key=len)
    shared = longest if len(longest) > 1 else []
    listed = [
        {"id": label, "text": text} | ({} if references == shared else {"references": dict(enumerate(references, 1))})
        for label, (text, references) in items.items()
    ]
    return {"guideline": guideline, "shared_references": dict(enumerate(shared, 1)), "items": listed}


def _read_verdicts(said: str, choices: dict[str, int]) -> dict[str, int]:
    objects = re.findall(r"\{[^{}]*\}", without_thinking(said))
    verdicts: dict[str, int] = json.loads(objects[-1]) if objects else {}
    if verdicts.keys() != choices.keys():
        raise ValueError(f"the reply must be one JSON object with exactly the keys {', '.join(choices)}")
    for label, verdict in verdicts.items():
        if type(verdict) is not int or not 0 <= verdict <= choices[label]:
            raise ValueError(f"the value of {label} must be a whole number from 0 to {choices[label]}")
    return verdicts
