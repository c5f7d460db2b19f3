"""`rowcall data check` on the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

from rowcall.rollout.data.profile import Profile
from rowcall.scripts.terminal import print_notes, print_rows
from rowcall.train.check import Check, Unfinishable

SHOWN_OVERLAPS = 10


def print_check(check: Check) -> None:
    print_rows("", ("Tasks", "Count"), check.tasks.items())
    names = (own.name for own in check.profiles)
    columns = [_figures(own) for own in check.profiles]
    print_rows("", ("", *names), ((line, *(own[line] for own in columns)) for line in columns[0]))
    print_notes(_warnings(check.unfinishable))
    print(f"{len(check.overlaps)} held-out tasks overlap with training tasks.")
    if check.overlaps:
        print_rows(
            "", ("Training task", "Held-out task", "In", "Shared"), map(astuple, check.overlaps[:SHOWN_OVERLAPS])
        )
    if not (sft := check.lessons):
        return print("With training tasks and --config, this also shows the lengths and masks of SFT's samples.")
    print(
        f"On {sft.tasks} training tasks the demonstrator scores {sft.item_f1:.3f}. Its {sft.conversations} "
        f"conversations have a median of {sft.median_tokens:g} tokens and at most {sft.longest}; "
        f"{sft.over_context} are over model.context. {sft.trained_share:.0%} of the tokens are trained on, "
        "as in the lines marked + here:"
    )
    print_notes(f"{'+' if trained else ' '} {line}" for trained, text in sft.mask for line in text.splitlines())


def _figures(profile: Profile) -> dict[str, str]:
    return {
        "Tasks": f"{profile.tasks:,}",
        "Rows: median, most": f"{profile.median_rows:g}, {profile.most_rows:,}",
        "Columns: median, most": f"{profile.median_columns:g}, {profile.most_columns}",
        **{f"Tables of {size} rows": f"{share:.0%}" for size, share in profile.sizes.items()},
        **{kind.capitalize(): "?" if share is None else f"{share:.0%}" for kind, share in profile.kinds.items()},
    }


def _warnings(tasks: Sequence[Unfinishable]) -> Iterator[str]:
    for name in dict.fromkeys(task.data_set for task in tasks):
        own = [task for task in tasks if task.data_set == name]
        settings = ", ".join(sorted({f"agents.{setting}" for task in own for setting in task.settings}))
        smallest = min(own, key=lambda task: task.rows)
        yield (
            f"Warning: these settings cannot finish {len(own):,} tasks of {name}. The smallest, {smallest.task!r}, "
            f"has {smallest.rows:,} rows. Raise {settings}."
        )
