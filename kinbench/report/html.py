"""HTML pages that need no other file, such as a run's report."""

from collections.abc import Sequence
from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from kinbench.data.numbering import Conversion
from kinbench.data.protocol_file import PublishedTable
from kinbench.files import slug
from kinbench.report.details import detail_tables, family_tables
from kinbench.report.plots import plots_of
from kinbench.report.projection import Projection
from kinbench.report.summary import published_table, result_table
from kinbench.report.table import Table, figure_in
from kinbench.result import LogLine, Result
from kinbench.stats.grouping import regrouped


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("kinbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"figure": figure_in, "slug": slug}
    return environment


def render(template: str, **values: object) -> str:
    return templates().get_template(template).render(values)


def tables_page(tables: Sequence[Table]) -> str:
    return render("tables.html", tables=tables)


def report_page(
    result: Result,
    scores: pd.DataFrame,
    log: Sequence[LogLine],
    as_text: Conversion,
    projection: Projection | None = None,
    published: Sequence[PublishedTable] = (),
    selected: Sequence[LogLine] = (),
) -> str:
    """`selected` has the line of the log that each fold and member chose."""
    scores = regrouped(scores, result.grouped_by)
    from_papers = [published_table(table, result.method) for table in published]
    return render(
        "report.html",
        result=result,
        summary=result_table(result),
        plots=plots_of(result, scores, log, projection, selected),
        tables=[
            *detail_tables(result),
            *family_tables(result, scores, as_text),
            *(table for table in from_papers if table.rows),
        ],
    )
