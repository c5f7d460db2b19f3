"""`rowcall view`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

app = Typer()


@app.command()
def view(
    run: Annotated[Path, Argument(help="A run folder, a pipeline's, or an evaluation's.")],
    port: Annotated[int, Option(min=0, max=65535, help="The port on loopback. 0 takes a free one.")] = 7575,
    save: Annotated[Path | None, Option(metavar="FILE", help="Write one self-contained HTML report, and exit.")] = None,
) -> None:
    """Browse a run's curves and episodes, also while it trains."""
    from rowcall.scripts.viewer.site import Site

    if save:
        Site(run).save(save)
        print(save)
    else:
        Site(run).serve(port)
