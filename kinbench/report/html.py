"""A run's report: one HTML file that needs nothing else."""

from collections.abc import Sequence
from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from kinbench.data.numbering import Conversion
from kinbench.data.protocol_file import PublishedTable
from kinbench.report.details import detail_tables, family_tables
from kinbench.report.plots import plots_of
from kinbench.report.projection import Projection
from kinbench.report.summary import published_table, result_table
from kinbench.result import LogLine, Result
from kinbench.stats.grouping import regrouped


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
    log: Sequence[LogLine],
    as_text: Conversion,
    projection: Projection | None = None,
    published: Sequence[PublishedTable] = (),
) -> str:
    scores = regrouped(scores, result.grouped_by)
    from_papers = [published_table(table, result.method) for table in published]
    return (
        templates()
        .get_template("report.html")
        .render(
            result=result,
            summary=result_table(result),
            plots=plots_of(result, scores, log, projection),
            tables=[
                *detail_tables(result),
                *family_tables(result, scores, as_text),
                *(table for table in from_papers if table.rows),
            ],
        )
    )
