"""Shows results as tables in a notebook. Jupyter asks an object for `_repr_html_`."""

from collections.abc import Sequence
from typing import Any, Self

from kinbench.report.findings import audit_tables, comparison_tables
from kinbench.report.summary import overview_table, result_table
from kinbench.report.table import Table, as_text
from kinbench.result import Result
from kinbench.stats.audit import Audit
from kinbench.stats.comparison import Comparison


class Shown:
    def _repr_html_(self) -> str | None:
        return html_of(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(text_of(self))


class ShownResults(Shown, list[Result]):
    """A list of results that a notebook shows as a table."""


class ShownText(Shown, str):
    """Text that a notebook shows as the tables that it was written from."""

    tables: Sequence[Table]

    @classmethod
    def of(cls, text: str, tables: Sequence[Table]) -> Self:
        shown = cls(text)
        shown.tables = tables
        return shown


def tables_of(value: object) -> Sequence[Table]:
    match value:
        case Result():
            return [result_table(value)]
        case ShownResults([only]) if isinstance(only, Result):
            return [result_table(only)]
        case ShownResults():
            # The user may have added results of another protocol to the list.
            alike: dict[object, list[Result]] = {}
            for each in value:
                alike.setdefault((each.protocol, each.standing), []).append(each)
            return [overview_table(results) for results in alike.values()]
        case Comparison():
            return comparison_tables(value)
        case Audit():
            return audit_tables(value)
        case ShownText():
            return value.tables
    return []


def html_of(value: object) -> str | None:
    from kinbench.report.html import render

    return render("notebook.html", tables=tables) if (tables := tables_of(value)) else None


def text_of(value: object) -> str:
    return as_text(tables) if (tables := tables_of(value)) else repr(value)
