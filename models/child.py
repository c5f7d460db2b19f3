"""Child processes that end with their parent, however it ends."""

import subprocess
from collections.abc import Sequence
from typing import Any

# The parent holds the other end of stdin. When that closes, even by SIGKILL, the whole process group is killed.
_LIFELINE = """exec 3<&0; (trap '' TERM USR1; read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" """


def start_child(argv: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
    """It gets a session of its own, which keeps Ctrl-C for the parent."""
    command = ["sh", "-c", _LIFELINE, "sh", *argv]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)
