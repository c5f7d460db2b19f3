"""`rowcall view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

app = Typer()


@app.command()
def view(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, pipelines' or evaluations'.")],
    port: Annotated[int, Option(min=0, max=65535, help="The port on loopback. 0 takes a free one.")] = 7575,
    save: Annotated[Path | None, Option(metavar="FILE", help="Write one self-contained HTML report, and exit.")] = None,
) -> None:
    """Browse a run's scores, curves and episodes, also while it trains. Several runs are laid side by side."""
    from rowcall.scripts.viewer.site import Site

    if save:
        Site(*runs).save(save)
        print(save)
    else:
        Site(*runs).serve(port)
