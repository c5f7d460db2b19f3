"""`rowcall data check` on the terminal."""

from dataclasses import astuple

from rowcall.scripts.terminal import print_notes, print_rows
from rowcall.train.check import Check

SHOWN_OVERLAPS = 10


def print_check(check: Check) -> None:
    print_rows("", ("Tasks", "Count"), check.tasks.items())
    print(f"Gold tables have a median of {check.median_rows:g} rows, and at most {check.most_rows}.")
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
