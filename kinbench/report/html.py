"""A run's report: one HTML file that needs nothing else."""

from collections.abc import Sequence
from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from kinbench.data.protocol_file import PublishedTable
from kinbench.report.details import detail_tables
from kinbench.report.plots import plots_of
from kinbench.report.projection import Projection
from kinbench.report.summary import published_table, result_table
from kinbench.result import LogLine, Result


@cache
def templates() -> Environment:
    loader = PackageLoader("kinbench.report")
    return Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def report_page(
    result: Result,
    scores: pd.DataFrame,
    log: Sequence[LogLine] = (),
    projection: Projection | None = None,
    published: Sequence[PublishedTable] = (),
) -> str:
    from_papers = [published_table(table, result.method) for table in published]
    return (
        templates()
        .get_template("report.html")
        .render(
            result=result,
            summary=result_table(result),
            plots=plots_of(result, scores, log, projection),
            tables=detail_tables(result) + [table for table in from_papers if table.rows],
        )
    )
