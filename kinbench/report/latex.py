"""Tables as LaTeX, laid out to fit a two-column page without scaling."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

from kinbench.report.table import Table, figure_in, one_line

_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"*": "{*}", "±": r"$\pm$", "–": "--", "−": "$-$", "·": r"$\cdot$", "×": r"$\times$"},
    **{
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        '"': "''",
        "`": r"\textasciigrave{}",
        "\u2019": "'",
    },
}
_TRANSLATION = str.maketrans(_ESCAPES)
# pdflatex's default fonts lack these, and every other character past Latin-1.
_MISSING = re.compile("[«»ÐðÞþ\u0100-\U0010ffff]")

# In points: the article class's column and page, which CVPR's and IEEE's exceed.
COLUMN_WIDTH, PAGE_WIDTH = 229, 469
_PADDING, _ROOMY_PADDING = 2.5, 6
_NARROWEST_NAMES = 80
_PAGE_HEIGHT, _ROW_HEIGHT = 550, 11
# LaTeX holds few floats at once.
_FLOATS_AT_ONCE = 12
# Upper bounds in ems for Computer Modern, which is wider than Times.
_EMS = {
    **dict.fromkeys("ijl.,:;!'[]", 0.31),
    **dict.fromkeys(" -fI", 0.37),
    **dict.fromkeys("rst()", 0.41),
    **dict.fromkeys("cez†‡", 0.45),
    **dict.fromkeys("0123456789ago–/", 0.5),
    **dict.fromkeys("bdhknpquvxy_S", 0.56),
    **dict.fromkeys("ABCDEFGHJKLNOPQRTUVXYZw@=+", 0.79),
}
_WIDEST_EM = 1.03


class _Font(NamedTuple):
    command: str
    points: float


_SMALL, _SMALLER = _Font(r"\small", 9.25), _Font(r"\footnotesize", 8.5)


@lru_cache(4096)
def escape(text: str) -> str:
    return _printed(text).translate(_TRANSLATION)


def _printed(text: str) -> str:
    """A character that pdflatex cannot print is given by its number."""
    return _MISSING.sub(
        lambda c: c[0] if c[0] in _ESCAPES else f"U+{ord(c[0]):04X}", one_line(text)
    )


def as_latex(tables: Iterable[Table], *, shrink: bool = False) -> str:
    """With `shrink`, they also fit pages narrower than a two-column one, by scaling if need be."""
    floats = [each for table in tables for each in _floats(table, shrink)]
    packages = "booktabs,graphicx" if shrink else "booktabs"
    pages = ("\n".join(each) for each in batched(floats, _FLOATS_AT_ONCE, strict=False))
    return f"% Needs \\usepackage{{{packages}}}\n" + "\\clearpage\n".join(pages)


def _floats(table: Table, shrink: bool) -> Iterator[str]:
    layout = _Layout(table)
    for number, rows in enumerate(layout.pages(" ".join([table.title, *table.notes]))):
        kind = "table*" if layout.wide else "table"
        tabulars = [layout.tabular(columns, rows) for columns in layout.parts]
        if shrink:
            fit = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
            tabulars = [f"{fit}{{%\n{each}}}" for each in tabulars]
        lines = [
            # A paper defines its terms in its text, so these are only for its author.
            *(f"% {one_line(term)}: {one_line(meaning)}" for term, meaning in table.terms.items()),
            rf"\begin{{{kind}}}[tp]\centering",
            rf"\caption{{{_breakable(table.title)}{' (continued)' * bool(number)}.}}\smallskip",
            rf"{layout.font.command}\setlength{{\tabcolsep}}{{{layout.padding:.1f}pt}}",
            "\n\\par\\medskip\n".join(tabulars),
            rf"\par\smallskip{{\footnotesize\raggedright {_breakable(' '.join(table.notes))}\par}}",
            rf"\end{{{kind}}}",
        ]
        yield "\n".join(lines) + "\n"


class _Layout:
    """The first that fits of: one column, the page, wrapped names, and columns in several parts."""

    def __init__(self, table: Table) -> None:
        self.table, self.labels = table, list(range(table.labels))
        self.rows = [
            [*row[: table.labels], *map(_short, row[table.labels :])] for row in table.rows
        ]
        self.ems = [max(map(_ems, each)) for each in zip(table.columns, *self.rows, strict=True)]
        for heading, places in table.spanned():
            self.ems[places[-1]] += max(0, _ems(heading) - sum(self.ems[each] for each in places))
        # The width in points of each column whose text wraps.
        self.wrapped: dict[int, float] = {}
        self.parts = [list(range(len(table.columns)))]
        for limit in (COLUMN_WIDTH, PAGE_WIDTH):
            for font in (_SMALL, _SMALLER):
                self.font, self.wide = font, limit == PAGE_WIDTH
                if self._width(self.parts[0]) <= limit:
                    return
        self._wrap_and_split()

    @property
    def padding(self) -> float:
        """Beside each cell, with a share of any room that is left."""
        limit = PAGE_WIDTH if self.wide else COLUMN_WIDTH
        spare = min((limit - self._width(each)) / (2 * len(each)) for each in self.parts)
        return min(_PADDING + max(spare - 0.1, 0), _ROOMY_PADDING)

    def _width(self, columns: Sequence[int]) -> float:
        widths = (self.wrapped.get(each, self.ems[each] * self.font.points) for each in columns)
        return sum(widths) + 2 * _PADDING * (len(columns) - 1)

    def _wrap_and_split(self) -> None:
        [columns] = self.parts
        for place in sorted(columns, key=lambda each: -self.ems[each]):
            natural, excess = self._width([place]), self._width(columns) - PAGE_WIDTH
            if excess > 0 and natural > _NARROWEST_NAMES:
                self.wrapped[place] = max(int(natural - excess), _NARROWEST_NAMES)
        self.parts = [[*self.labels]]
        for place in columns[len(self.labels) :]:
            if self._width([*self.parts[-1], place]) > PAGE_WIDTH:
                self.parts.append([*self.labels])
            self.parts[-1].append(place)

    def pages(self, text: str) -> list[list[list[str]]]:
        """The rows, in runs that fit on a page with this text."""
        text_lines = 3 + _ems(text) * _SMALLER.points / (PAGE_WIDTH if self.wide else COLUMN_WIDTH)
        pages: list[list[list[str]]] = [[]]
        used, room = 0, max((_PAGE_HEIGHT / _ROW_HEIGHT - text_lines) / len(self.parts) - 4, 5)
        for row in self.rows:
            fills = (_ems(row[at]) * self.font.points / wide for at, wide in self.wrapped.items())
            # Wrapped lines are seldom full.
            fill = max(fills, default=0)
            lines = 1 if fill <= 1 else math.ceil(fill / 0.7)
            if used and used + lines > room:
                pages.append([])
                used = 0
            pages[-1].append(row)
            used += lines
        return pages

    def tabular(self, columns: list[int], rows: list[list[str]]) -> str:
        def cell(place: int, text: str) -> str:
            if place not in self.wrapped:
                return escape(text)
            box = rf"\parbox[t]{{{self.wrapped[place]}pt}}"
            return rf"{box}{{\raggedright\strut {_breakable(text)}\strut}}"

        def line(row: list[str]) -> str:
            return " & ".join(cell(place, row[place]) for place in columns) + r" \\"

        alignment = "".join("l" if place in self.labels else "r" for place in columns)
        lines = [rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule"]
        if self.table.spans:
            headings, rules = [], []
            for heading, places in self.table.spanned(columns):
                headings.append(rf"\multicolumn{{{len(places)}}}{{c}}{{{escape(heading)}}}")
                first, last = (columns.index(places[end]) + 1 for end in (0, -1))
                rules += [rf"\cmidrule(lr){{{first}-{last}}}"] * bool(heading)
            lines += [" & ".join(headings) + r" \\", "".join(rules)]
        lines += [line(self.table.columns), r"\midrule", *map(line, rows), r"\bottomrule"]
        return "\n".join([*filter(None, lines), r"\end{tabular}"])


def _short(cell: str) -> str:
    """An interval in brackets, as papers print it."""
    figure = figure_in(cell)
    if not (figure and figure.low):
        return cell
    return f"{figure.value} [{figure.low}, {figure.high}]{figure.marks}"


@lru_cache(4096)
def _ems(text: str) -> float:
    return sum(_EMS.get(each, _WIDEST_EM) for each in _printed(text))


@lru_cache(64)
def _breakable(text: str) -> str:
    """Escaped, and free to break inside a long name, which TeX would let run off the page."""

    def broken(word: str) -> str:
        fits = _ems(word) * _SMALLER.points < _NARROWEST_NAMES
        return r"\allowbreak{}".join(map(escape, [word] if fits else textwrap.wrap(word, 8)))

    return " ".join(map(broken, _printed(text).split()))
