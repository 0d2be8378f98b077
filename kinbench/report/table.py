"""A table of plain text, and the forms that it is published in. A cell is never markup."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from kinbench.progress import printable

NONE = "–"
_FIGURE = re.compile(r"(-?[\d.]+)(?: \((-?[\d.]+) to (-?[\d.]+)\))?([†‡]*)")


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # How many leading columns hold names and not figures.
    labels: int = 1
    # By a column's place, a heading that it shares with its neighbours, such as "FMR".
    spans: dict[int, str] = field(default_factory=dict)
    # The terms that it uses, and what they mean.
    terms: dict[str, str] = field(default_factory=dict)

    def headings(self, separator: str = " ") -> list[str]:
        """Each column's whole name, for forms that have one row of headings."""
        return [
            separator.join(map(one_line, [*self.spans.get(place, "").split(), column]))
            for place, column in enumerate(self.columns)
        ]

    def spanned(self, places: Iterable[int] | None = None) -> list[tuple[str, list[int]]]:
        """Runs of neighbouring columns, each with the heading that they share or ''."""
        runs = groupby(places or range(len(self.columns)), lambda place: self.spans.get(place, ""))
        return [(heading, list(run)) for heading, run in runs]


class Figure(NamedTuple):
    """The parts of a cell such as '71.4 (70.0 to 72.7)†'."""

    value: str
    low: str | None
    high: str | None
    marks: str


@lru_cache(4096)
def figure_in(cell: str) -> Figure | None:
    found = _FIGURE.fullmatch(cell)
    return Figure(*found.groups()) if found else None


@lru_cache(4096)
def one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def with_notes(tables: Iterable[Table]) -> Iterator[tuple[Table, list[str]]]:
    """Each table with its notes, and with those of its terms that no table before it explains."""
    explained: set[tuple[str, str]] = set()
    for table in tables:
        new = [each for each in table.terms.items() if each not in explained]
        explained.update(new)
        yield table, [*table.notes, *(f"{term}: {meaning}" for term, meaning in new)]


def print_tables(tables: Iterable[Table], file: io.StringIO | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    console = Console(file=file, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for table, notes in with_notes(tables):
        console.print(Text(one_line(table.title), style="bold"), soft_wrap=True)
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for place, column in enumerate(table.headings("\n")):
            grid.add_column(
                Text(column),
                justify="left" if place < table.labels else "right",
                overflow="fold",
            )
        for row in table.rows:
            grid.add_row(*(Text(one_line(cell)) for cell in row))
        if table.rows:
            console.print(grid)
        for note in notes:
            console.print(Text(one_line(note)), soft_wrap=True)
        console.print()


def as_text(tables: Iterable[Table]) -> str:
    print_tables(tables, text := io.StringIO())
    return text.getvalue()


def as_markdown(tables: Iterable[Table]) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"([\\`*_\[\]|#~$])", r"\\\1", one_line(text))
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(escape, cells)) + " |"

    blocks = []
    for table, notes in with_notes(tables):
        rule = "|" + ":--|" * table.labels + "--:|" * (len(table.columns) - table.labels)
        grid = "\n".join([line(table.headings()), rule, *map(line, table.rows)])
        blocks += [f"### {escape(table.title)}", grid, *map(escape, notes)]
    return "\n\n".join(blocks) + "\n"


def records_of(table: Table) -> list[dict[str, object]]:
    """Rows for a CSV file: each figure, each end of its interval and its marks have a column."""
    records: list[dict[str, object]] = [{} for _ in table.rows]
    for place, heading in enumerate(table.headings()):
        cells = [row[place] for row in table.rows]
        figures = [figure_in(cell) if place >= table.labels else None for cell in cells]
        name = heading or "Name"
        for record, cell, figure in zip(records, cells, figures, strict=True):
            record[name] = figure.value if figure else "" if cell == NONE else cell
        for part in ("low", "high", "marks"):
            if any(values := [getattr(figure, part, None) for figure in figures]):
                for record, value in zip(records, values, strict=True):
                    record[f"{name} {part}"] = value
    # What marks the figures, such as "synthetic", must survive any sorting or cutting of the rows.
    return [each | {"Table": table.title, "Notes": " ".join(table.notes)} for each in records]


def as_csv(rows: list[dict[str, object]]) -> str:
    def inert(value: object) -> object:
        if not isinstance(value, str):
            return round(value, 6) if isinstance(value, float) else value
        # A spreadsheet would run text that starts like a formula.
        formula = value.lstrip().startswith(("=", "+", "-", "@")) and not figure_in(value)
        return "'" * formula + one_line(value)

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = list(dict.fromkeys(column for row in rows for column in row))
    writer.writerow(map(inert, columns))
    writer.writerows([inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()
