from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import kinbench
from kinbench.cli import options
from kinbench.cli.output import print_json, print_line
from kinbench.report.table import print_tables


def score(
    context: Context,
    protocol: options.AnyProtocol = None,
    scores: Annotated[
        Path | None,
        Option(metavar="CSV", help="With --protocol: first, second, score for `kinbench pairs`."),
    ] = None,
    embeddings: Annotated[
        Path | None, Option(metavar="FILE", help="With --protocol: one vector for each image.")
    ] = None,
    validation: Annotated[
        Path | None,
        Option(metavar="CSV", help="Without --protocol: scores that fix the threshold."),
    ] = None,
    test: Annotated[
        Path | None,
        Option(
            metavar="CSV",
            help="Without --protocol: first, second, label, score; optionally relation, group, "
            "second_group, first_family, second_family.",
        ),
    ] = None,
    name: Annotated[str, Option(help="The method's name.")] = "scores",
    backbone: Annotated[
        str | None, Option(metavar="TEXT", help="Your statement of the model's backbone.")
    ] = None,
    training_data: Annotated[
        str | None, Option(metavar="TEXT", help="Your statement of all that it was trained on.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Which of its seeds this is.")] = 0,
    data: options.Data = None,
    drop_missing: options.DropMissing = False,
    distances: Annotated[bool, Option("--distances", help="Lower scores mean kin.")] = False,
    relations: options.Relations = None,
    columns: options.Columns = None,
    by: options.By = None,
    equalized_odds: options.EqualizedOdds = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save the result and a report here.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compute every statistic for a model that ran elsewhere."""
    from kinbench.report.summary import result_table

    arguments: dict[str, Any] = context.params | {
        "relations": relations or (),
        "columns": options.assignments("--column", columns),
        "by": by or (),
    }
    del arguments["as_json"]
    result = kinbench.score(**arguments)
    if as_json:
        print_json(result)
    else:
        print_tables([result_table(result)])


def audit(
    lists: Annotated[
        list[Path] | None,
        Argument(metavar="[LIST]...", help="Pair lists. Controls are tested on the last."),
    ] = None,
    protocol: options.AnyProtocol = None,
    data: options.Data = None,
    relations: options.Relations = None,
    columns: options.Columns = None,
    by: options.By = None,
    as_json: options.Json = False,
) -> None:
    """Find shortcuts, leaks and thin groups in pair lists."""
    from kinbench.report.findings import audit_tables

    found = kinbench.audit(
        lists or (),
        protocol=protocol,
        data=data,
        relations=relations or (),
        columns=options.assignments("--column", columns),
        by=by or (),
    )
    if as_json:
        print_json(found)
    else:
        print_tables(audit_tables(found))


def compare(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN RUN...", help="Run folders. Seeds of one method are pooled."),
    ],
    by: options.By = None,
    as_json: options.Json = False,
) -> None:
    """Test which of some methods is more accurate, and which is fairer."""
    from kinbench.report.findings import comparison_tables

    comparison = kinbench.compare(runs, by=by or ())
    if as_json:
        print_json(comparison)
    else:
        print_tables(comparison_tables(comparison))


def plot(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN...", help="Run folders. Seeds of one method are pooled."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the figures.")] = Path(
        "figures"
    ),
    by: options.By = None,
) -> None:
    """Draw figures that compare methods, as PDF and SVG."""
    for file in kinbench.plot(runs, out=out, by=by or ()):
        print_line(file)
