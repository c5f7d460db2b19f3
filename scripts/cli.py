"""The `rowcall` command."""

import atexit
import gc
import sys

from typer import Typer

from rowcall.api import prepare_process
from rowcall.scripts.commands import bench, data, evaluation, exporting, gain, launching, training, using, viewing

app = Typer(
    help="Train open models to search by filling in a table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(training.app)
app.add_typer(launching.app)
app.add_typer(evaluation.app)
app.add_typer(exporting.app)
app.add_typer(using.app)
app.add_typer(using.skills, name="skills")
app.add_typer(viewing.app)
app.add_typer(data.app, name="data")
app.add_typer(gain.app, name="gain")
app.add_typer(bench.app, name="bench")


def main() -> None:
    prepare_process()
    atexit.register(gc.freeze)  # or Python spends a second collecting torch's objects on its way out
    try:
        app()
    except Exception as error:
        from rowcall.configs.errors import InputError, OutageError, StoppedError
        from rowcall.models.durable import is_disk_full

        bad_path = isinstance(
            error, FileNotFoundError | FileExistsError | IsADirectoryError | NotADirectoryError | PermissionError
        )
        if is_disk_full(error):
            error = StoppedError(f"the disk is full, and what was finished is kept: {error}")
        elif not (bad_path or isinstance(error, InputError | OutageError | StoppedError)):
            raise
        print(f"rowcall: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, OutageError | StoppedError) else 2)
