"""What stays beside the output once a question is answered, for the viewer."""

from dataclasses import replace
from pathlib import Path

from rowcall.models.calls import Call, Reply
from rowcall.models.durable import remove_folder
from rowcall.rollout.episode import Episode, Turn
from rowcall.rollout.search.web.record import RECORD
from rowcall.rollout.store import run_folder
from rowcall.rollout.store.files import CORPUS
from rowcall.rollout.store.jsonl import write_jsonl


def leave_trace(episode: Episode, folder: Path, public: bool) -> None:
    """Of pages that are not `public`, only the addresses and the table's own values are kept."""
    write_jsonl(folder / run_folder.EPISODES, [episode if public else _outline(episode)])
    for file in [folder / CORPUS, *(() if public else folder.glob(f"{RECORD}*"))]:
        file.unlink(missing_ok=True)
    remove_folder(folder / "index")


def _outline(episode: Episode) -> Episode:
    """Who called which tool, and got which pages. What an agent said or thought may quote them, so that goes too."""
    agents = [
        replace(
            agent,
            prompt=agent.prompt if agent.role.leads else "",
            assignment=replace(agent.assignment, task="", strategy=""),
            turns=list(map(_without_text, agent.turns)),
            recaps=[],
        )
        for agent in episode.agents
    ]
    return replace(episode, agents=agents, replaced=tuple(replace(table, writes=()) for table in episode.replaced))


def _without_text(turn: Turn) -> Turn:
    return Turn(
        Reply(calls=tuple(Call(call.name, "{}") for call in turn.reply.calls)),
        turn.policy,
        turn.tokens,
        results=[replace(result, text=", ".join(result.pages)) for result in turn.results],
        began=turn.began,
        replied=turn.replied,
    )
