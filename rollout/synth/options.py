"""What `rowcall data synth` is asked to make."""

from dataclasses import dataclass

from rowcall.configs.errors import InputError, suggest

SHORT_KINDS = ("wide", "deep", "deep-wide")
"""Made from one task, at its own size."""
LARGE_KINDS = ("long", "paged", "table", "composite", "filter", "hidden", "missing", "format", "distractor")
KINDS = (*SHORT_KINDS, *LARGE_KINDS)


@dataclass(frozen=True, slots=True)
class Options:
    kinds: tuple[str, ...] = KINDS
    min_rows: int = 20
    max_rows: int = 200
    max_columns: int = 8
    """With the key."""
    max_cell_chars: int = 80
    tasks: int | None = None
    """How many large tasks to try. By default, one of each kind from each table."""
    chinese: float = 0.3
    """The share of large tasks that are asked in Chinese."""
    varied: bool = True
    """Whether questions differ in wording, and in how many lists they name."""
    seed: int = 0

    def __post_init__(self) -> None:
        for kind in self.kinds or ("",):
            if kind not in KINDS:
                raise InputError(f"there is no kind of task {kind!r}. {suggest(kind, KINDS)}")
        if self.min_rows > self.max_rows:
            raise InputError(f"--min-rows ({self.min_rows}) is more than --max-rows ({self.max_rows})")


SMALL = Options(("long",), max_rows=24, max_columns=3, max_cell_chars=32, tasks=300, chinese=0, varied=False)
"""For a model that trains on a CPU: the fewest rows that need several fillers, and nothing else to learn."""


def kinds_named(names: str) -> tuple[str, ...]:
    return tuple(
        kind for name in map(str.strip, names.split(",")) for kind in (LARGE_KINDS if name == "large" else [name])
    )
