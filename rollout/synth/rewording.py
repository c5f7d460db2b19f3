"""A teacher's wording of a question, kept only if it still asks for the same table."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace

from rowcall.configs.model import ModelConfig
from rowcall.models.chat import ControlEscaper
from rowcall.models.client import EngineClient
from rowcall.models.providers import text_of
from rowcall.rewards.scorer.markdown import without_thinking
from rowcall.rewards.scorer.values.text import has_han, shows
from rowcall.rollout.concurrency import together
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.synth.large import Made

AT_ONCE, MOST_ADDED_CHARS = 32, 400
_REWRITE = (
    "Rewrite the user's request as a person with a reason of their own might put it, in the same language. Do not "
    "answer it, and add no fact, name, number or condition. Each line under KEEP must appear in it letter for letter. "
    "Reply with the new request alone."
)
_COMPARE = (
    "The user gives two requests for a table. Must a right answer to B have exactly the rows, columns and values of "
    "a right answer to A? Reply with yes or no alone."
)
_escape = ControlEscaper()


async def reworded(made: Sequence[Made], teacher: ModelConfig) -> list[Task]:
    """A task whose new wording fails keeps its old one."""
    places = asyncio.Semaphore(AT_ONCE)

    async def ask(instructions: str, text: str) -> str:
        body = {
            "model": teacher.name,
            "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": _escape(text)}],
            "max_completion_tokens": teacher.max_tokens,
            "chat_template_kwargs": {"enable_thinking": teacher.thinking},
        }
        async with places:
            choice = (await client.chat(body))["choices"][0]
        said = without_thinking(text_of(choice["message"].get("content"))).strip()
        return "" if choice.get("finish_reason") == "length" else said

    async def reword(own: Made) -> Task:
        new = await ask(_REWRITE, "\n".join([own.task.question, "", "KEEP", *own.fixed]))
        same = keeps_the_facts(own, new) and await ask(_COMPARE, f"A: {own.task.question}\n\nB: {new}")
        return replace(own.task, question=new) if same and same.lower().strip(".*") == "yes" else own.task

    async with EngineClient.for_model(teacher) as client:
        return await together(map(reword, made))


def keeps_the_facts(made: Made, question: str) -> bool:
    """It has every part that decides the answer, no new figure, and nothing of the answer itself."""
    task, old = made.task, made.task.question
    secrets = {*(cell or "" for row in task.gold.rows for cell in row), *(hop.finds for hop in task.leads.hops)}
    return (
        len(question) <= len(old) + MOST_ADDED_CHARS
        and all(part in question for part in made.fixed)
        and "KEEP" not in question
        and has_han(question) == has_han(old)
        and set(re.findall(r"\d+", question)) <= set(re.findall(r"\d+", old))
        and not any(shows(question, secret) and not shows(old, secret) for secret in secrets)
    )
