"""From episodes that were checked against gold to new skills, which speak of a task's structure and not of the task."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from rowcall.rewards.scorer.values.text import normalise
from rowcall.rollout.agents.loop import ContextFullError, Policy
from rowcall.rollout.agents.skills.bank import Skill, slug
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.episode import Agent, Episode, Role
from rowcall.rollout.evaluation.blame import blame
from rowcall.rollout.scoring.grading import Grader
from rowcall.rollout.search.snippets import clip

MAX_BODY_CHARS, TRACES = 3000, 3
_ADVISED = {
    "planner": "the planner, who defines the table, splits the search and sends out finders and fillers",
    "worker": "finders and fillers, who search, read pages and write to the table",
}


def structure(task: Task) -> str:
    """Tasks of one structure are reflected on together."""
    if task.answers:
        return "one answer"
    size = "short table" if len(task.gold.rows) <= 20 else "long table"
    return f"{size} under conditions" if task.entities or task.leads.constraints else size


async def error_report(played: Sequence[tuple[Task, Episode]], side: str, grader: Grader) -> str:
    """Counts, causes and the names of tools. It has no word of a question, a page or the gold."""
    causes, traces = Counter[str](), Counter[str]()
    for task, episode in played:
        if not task.answers:
            causes.update(str(miss.cause) for miss in blame(episode, task, await grader.match(task, episode.table())))
        traces.update(_trace(agent) for agent in episode.agents if agent.role.leads == (side == "planner"))
    rows = [(len(episode.table().rows), len(task.gold.rows)) for task, episode in played if not task.answers]
    lines = [
        f"Kind of task: {structure(played[0][0])}",
        f"Mean score: {fmean(episode.score.item_f1 for _, episode in played if episode.score):.2f} of 1",
        *(
            [f"Rows: {sum(found for found, _ in rows)} found, {sum(wanted for _, wanted in rows)} wanted"]
            if rows
            else ()
        ),
        *(f"Cells missed because {cause}: {count}" for cause, count in causes.most_common()),
        *(f"{count} x {trace}" for trace, count in traces.most_common(TRACES)),
    ]
    return "\n".join(lines)


async def reflect(author: Policy, report: str, side: str, kind: str, seed: int) -> Skill | None:
    request = f"{report}\n\nWrite three to six short steps that would avoid these errors, for {_ADVISED[side]}."
    try:
        body = (await author.act(Agent(0, Role.AUTHOR, request), seed)).reply.content
    except ContextFullError:
        return None
    return Skill(slug(kind), f"lessons from earlier tasks ({kind})", clip(body, MAX_BODY_CHARS)) if body else None


def without_specifics(skill: Skill, tasks: Iterable[Task]) -> Skill:
    """An agent that wrote a skill during an episode had read the task, so its names and values become placeholders."""
    specifics = {
        text.strip()
        for task in tasks
        for text in (
            task.question,
            *re.findall(r'"([^"]+)"', task.question),
            *task.answers,
            *task.entities,
            *(cell or "" for table in (task.gold, task.leads.candidates) for row in table.rows for cell in row),
        )
        if len(normalise(text)) >= 3 or not text.isascii()
    }
    found = sorted(map(re.escape, specifics), key=len, reverse=True)
    pattern = re.compile("|".join([r"https?://\S+", *(rf"(?<![a-z0-9]){text}(?![a-z0-9])" for text in found)]), re.I)
    name, description, body = (
        pattern.sub("<value>", t) for t in (skill.name.replace("-", " "), skill.description, skill.body)
    )
    return Skill(slug(name), description, body)


def _trace(agent: Agent) -> str:
    """A call that failed may have any name, even a word of the task, so it is only called an error."""
    calls = (
        "error" if result.error else call.name
        for turn in agent.turns
        for call, result in zip(turn.reply.calls, turn.results, strict=False)
    )
    return clip(f"{agent.role}: {', '.join(calls)}; stopped: {agent.stop}", 300)
