from pathlib import Path
from typing import Annotated, Any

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
    protocol: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this protocol. It may be repeated.")
    ] = None,
    method: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this method. It may be repeated.")
    ] = None,
    table: Annotated[
        str | None,
        Option(metavar="accuracy|relations|fairness|angles", help="Only this table, for a paper."),
    ] = None,
    format: Annotated[
        str,
        Option(
            metavar="table|markdown|latex|csv|html|bibtex",
            help="html writes a static site. bibtex cites the datasets and methods.",
        ),
    ] = "table",
    out: Annotated[
        Path | None, Option(metavar="PATH", help="A file, or for a site a folder (default: site).")
    ] = None,
) -> None:
    """Build the leaderboard, or one of its tables, from its entries."""
    chosen: dict[str, Any] = {"protocol": protocol or (), "method": method or (), "table": table}
    if format == "table" and out is None:
        from kinbench.api.leaderboard import tables_in
        from kinbench.report.table import print_tables

        print_tables(tables_in(folder, **chosen))
    else:
        made = kinbench.leaderboard(folder, **chosen, format=format, out=out)
        print(made, end="\n" if isinstance(made, Path) else "")
