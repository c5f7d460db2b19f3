"""`rowcall data check` on the terminal."""

from dataclasses import astuple

from rowcall.rollout.data.profile import Profile
from rowcall.scripts.terminal import print_notes, print_rows
from rowcall.train.check import Check

SHOWN_OVERLAPS = 10


def print_check(check: Check) -> None:
    print_rows("", ("Tasks", "Count"), check.tasks.items())
    print(f"Gold tables have a median of {check.median_rows:g} rows, and at most {check.most_rows}.")
    names = (own.name for own in check.profiles)
    columns = [_figures(own) for own in check.profiles]
    print_rows("", ("", *names), ((line, *(own[line] for own in columns)) for line in columns[0]))
    print(f"{len(check.overlaps)} held-out tasks overlap with training tasks.")
    if check.overlaps:
        print_rows(
            "", ("Training task", "Held-out task", "In", "Shared"), map(astuple, check.overlaps[:SHOWN_OVERLAPS])
        )
    if not (sft := check.lessons):
        return print("Pass --config to see the lengths and masks of SFT's samples.")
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
