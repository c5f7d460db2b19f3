"""What GRPO is rewarded with."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from rowcall.configs.code import code_or_one_of
from rowcall.configs.section import Section

ITEM_F1 = "item_f1"


class Reward(Section):
    function: Annotated[str, code_or_one_of(ITEM_F1)]
    """`item_f1`, or your own function of the task and the episode, as in `file.py:name`."""
    weight: float = 1.0
    """What it is multiplied by."""

    @property
    def name(self) -> str:
        return self.function.rpartition(":")[2]


def weighted(field: str) -> BeforeValidator:
    """Reads `{a: 1, b: 0.5}` in a file, and `a,b=0.5` in an override."""

    def read(given: object) -> object:
        if isinstance(given, str):
            pairs = (part.strip().partition("=") for part in given.split(","))
            given = {name: weight or 1 for name, _, weight in pairs}
        return [{field: name, "weight": weight} for name, weight in given.items()] if isinstance(given, dict) else given

    return BeforeValidator(read)


def _named_apart(rewards: tuple[Reward, ...]) -> tuple[Reward, ...]:
    if not rewards or len({reward.name for reward in rewards}) < len(rewards):
        raise ValueError("takes at least one reward, and each needs a name of its own for its curve")
    return rewards


Rewards = Annotated[tuple[Reward, ...], weighted("function"), AfterValidator(_named_apart)]
