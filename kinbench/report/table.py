"""A table of plain text, and the forms that it is published in. A cell is never markup."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from kinbench.progress import printable

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"*": "{*}", "±": r"$\pm$", "–": "--", "−": "$-$", "†": r"\dag{}", "·": r"$\cdot$"},
    **{"×": r"$\times$", '"': "''", "`": r"\textasciigrave{}"},
}


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # How many leading columns hold names and not figures.
    labels: int = 1


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def print_tables(tables: Iterable[Table], file: io.StringIO | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    console = Console(file=file, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for table in tables:
        console.print(Text(_one_line(table.title), style="bold"), soft_wrap=True)
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for place, column in enumerate(table.columns):
            grid.add_column(
                Text(_one_line(column)),
                justify="left" if place < table.labels else "right",
                overflow="fold",
            )
        for row in table.rows:
            grid.add_row(*(Text(_one_line(cell)) for cell in row))
        if table.rows:
            console.print(grid)
        for note in table.notes:
            console.print(Text(_one_line(note)), soft_wrap=True)
        console.print()


def as_text(tables: Iterable[Table]) -> str:
    print_tables(tables, text := io.StringIO())
    return text.getvalue()


def as_markdown(tables: Iterable[Table]) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"([\\`*_\[\]|#~$])", r"\\\1", _one_line(text))
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(escape, cells)) + " |"

    blocks = []
    for table in tables:
        rule = "|" + ":--|" * table.labels + "--:|" * (len(table.columns) - table.labels)
        grid = "\n".join([line(table.columns), rule, *map(line, table.rows)])
        blocks += [f"### {escape(table.title)}", grid, *map(escape, table.notes)]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Iterable[Table]) -> str:
    """Tables for a document that loads booktabs and graphicx."""

    def escape(text: str) -> str:
        # pdflatex stops at any other character past Latin-1.
        return "".join(
            _LATEX.get(each, each if ord(each) < 256 else f"U+{ord(each):04X}")
            for each in _one_line(text)
        )

    def line(cells: list[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for table in tables:
        alignment = "l" * table.labels + "r" * (len(table.columns) - table.labels)
        lines += [
            r"\begin{table}[htbp]\centering",
            r"\caption{" + escape(" ".join([table.title + ".", *table.notes])) + "}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            r"\begin{tabular}{" + alignment + "}",
            *(
                r"\toprule",
                line(table.columns),
                r"\midrule",
                *map(line, table.rows),
                r"\bottomrule",
            ),
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def as_csv(rows: list[dict[str, object]]) -> str:
    def inert(value: object) -> object:
        if not isinstance(value, str):
            return round(value, 6) if isinstance(value, float) else value
        # A spreadsheet would run text that starts like a formula.
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + _one_line(value)

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = list(dict.fromkeys(column for row in rows for column in row))
    writer.writerow(map(inert, columns))
    writer.writerows([inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()
