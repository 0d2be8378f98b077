from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import kinbench
from kinbench.cli import options
from kinbench.cli.output import print_check, print_line

Folder = Annotated[Path, Argument(metavar="[DIR]", help="The leaderboard's folder.")]
DEFAULT_FOLDER = Path("leaderboard")


def submit(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    leaderboard: Annotated[
        Path, Option("--leaderboard", "--out", metavar="DIR", help="The leaderboard's folder.")
    ] = DEFAULT_FOLDER,
    name: Annotated[str | None, Option(help="The name to show. Default: the method's.")] = None,
) -> None:
    """Add runs to a leaderboard folder, ready for a pull request."""
    for run in runs:
        print_line(kinbench.submit(run, leaderboard, name=name))


def verify(folder: Folder = DEFAULT_FOLDER, data: options.Data = None) -> None:
    """Check that entries agree with themselves, and recompute them where the lists are at hand."""
    verdicts = kinbench.verify(folder, data=data)
    for verdict in verdicts:
        basis = "recomputed from the lists" if verdict.recomputed else "consistent; not recomputed"
        print_check(verdict.entry, verdict.problem, f" ({basis})")
    if any(verdict.problem for verdict in verdicts):
        raise Exit(1)


def leaderboard(
    folder: Folder = DEFAULT_FOLDER,
    format: Annotated[
        str, Option(metavar="table|markdown|latex|csv|html", help="html writes a static site.")
    ] = "table",
    out: Annotated[
        Path | None, Option(metavar="PATH", help="A file, or for html a folder (default: site).")
    ] = None,
) -> None:
    """Build the leaderboard from its entries."""
    if format == "table" and out is None:
        from kinbench.api.leaderboard import tables_in
        from kinbench.report.table import print_tables

        print_tables(tables_in(folder))
    else:
        made = kinbench.leaderboard(folder, format=format, out=out)
        print(made, end="\n" if isinstance(made, Path) else "")
