"""Whether a task can be answered in full from a corpus."""

from collections.abc import Sequence

from tqdm.auto import tqdm

from rowcall.configs.agents import AgentsConfig
from rowcall.rollout.agents.grounding import Grounding
from rowcall.rollout.agents.retrieval import RetrievalTools
from rowcall.rollout.concurrency import run_blocking
from rowcall.rollout.data.tasks import Task
from rowcall.rollout.play import Environment, play
from rowcall.rollout.policies.demonstrator import Demonstrator
from rowcall.rollout.search.corpus import Corpus
from rowcall.rollout.synth.options import LARGE_KINDS

_UNHURRIED = AgentsConfig(subagents=10**6, searches=10**9, visits=10**9, calls_per_turn=1000, page_chars=10**6)


def answerable(tasks: Sequence[Task], corpus: Corpus) -> list[bool]:
    """Whether the demonstrator, which writes only what it has retrieved, gets a full score.

    A large task is played by the default agents, and also has to keep that score under `grpo.grounded`.
    """

    async def check(task: Task) -> bool:
        large = task.stratum in LARGE_KINDS
        limits = AgentsConfig() if large else _UNHURRIED
        environment = Environment(RetrievalTools(corpus, limits))
        episode = await play(task, 0, Demonstrator.policies(task, limits), environment, seed=0)
        if not (episode.score and episode.score.success):
            return False
        return not large or bool((await environment.grader.score(task, Grounding(episode, task.key).table())).success)

    async def check_all() -> list[bool]:
        return [await check(task) for task in tqdm(tasks, desc="checking", unit="task", disable=None)]

    return run_blocking(check_all())
