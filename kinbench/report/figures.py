"""What all figures share: a style that reads without colour vision, and a layout with no overlaps.

Margins are worked out from the width of the text. Matplotlib's layout engines would do that by
drawing each figure several times.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import ScaledTranslation

from kinbench.report.table import one_line
from kinbench.result import Estimate

# In inches: one column of a two-column paper, and both.
COLUMN, PAGE = 3.25, 6.75
FONT_SIZE, SMALL_FONT_SIZE = 7, 6
LINE, _SMALL_LINE = 1.25 * FONT_SIZE / 72, 1.25 * SMALL_FONT_SIZE / 72
GRID = "#e4e4e4"
# Okabe and Ito's colours. Each series also has its own marker or dashes.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _DASHES = "os^DvPX*", ("-", "--", "-.", ":")
_NAME_COLUMNS = 30
_UNDATED: dict[str, dict[str, Any]] = {
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kinbench",
    # Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.size": FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": FONT_SIZE,
    "axes.titley": 1,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "legend.frameon": False,
}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are drawn and saved inside this, whatever the user's own matplotlib settings."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Text stays text in an SVG, and the reader's fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def saved(figure: Figure, form: str) -> bytes:
    """The same figure gives the same bytes."""
    figure.savefig(file := io.BytesIO(), format=form, metadata=_UNDATED[form])
    return file.getvalue()


def series(number: int, *, line: bool = False) -> dict[str, Any]:
    colour = _COLOURS[number % len(_COLOURS)]
    if line:
        return {"color": colour, "linestyle": _DASHES[number % len(_DASHES)]}
    return {"color": colour, "marker": _MARKERS[number % len(_MARKERS)], "linestyle": "none"}


def label(name: str, columns: int = _NAME_COLUMNS) -> str:
    """A name on two lines at most. A longer one loses its middle, since marks are at the end."""
    text = one_line(name)
    if len(text) > 2 * columns:
        text = f"{text[: columns - 1]}…{text[-columns:]}"
    lines = textwrap.wrap(text, columns)
    return "\n".join(lines if len(lines) <= 2 else [text[:columns], text[columns:]])


@lru_cache(1024)
def width_of(text: str, size: float = FONT_SIZE) -> float:
    """In inches."""
    font = FontProperties(size=size)
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 72


def margin_for(labels: Sequence[str]) -> float:
    return max(map(width_of, labels), default=0) + 0.14


def row_height(labels: Sequence[str]) -> float:
    return 0.04 + LINE * (1 + any("\n" in each for each in labels))


class Sheet:
    """A figure of equal panels, with a legend above and a note below. Sizes are in inches."""

    def __init__(
        self,
        note: str,
        *,
        width: float = COLUMN,
        height: float = 1.9,
        left: float = 0.45,
        right: float = 0.12,
        titles: Sequence[str] = (),
        legend: Sequence[str] = (),
    ) -> None:
        """`height` is a panel's. Without `titles` there is one panel."""
        count = max(len(titles), 1)
        self.columns, between = min(count, 4), 0.24
        width = max(width, left + right + 1.15 * self.columns)
        panel = (width - left - right - between * (self.columns - 1)) / self.columns
        headings = [label(each, int(panel * 11)) for each in titles]
        above = row_height(headings) + 0.06 if titles else 0.08
        lines = _wrapped(note, width - 0.06).splitlines()
        below = 0.06 + len(lines) * _SMALL_LINE
        self.keys = [label(each) for each in legend]
        self.legend_columns = max(1, int(width / (margin_for(self.keys) + 0.32)))
        legend_rows = math.ceil(len(legend) / self.legend_columns)
        step, rows = above + height + 0.4, math.ceil(count / self.columns)
        total = below + rows * step + legend_rows * row_height(self.keys) + 0.06 * bool(legend)

        self.figure = Figure(figsize=(width, total))
        for number, line in enumerate(reversed(lines)):
            place = 0.03 / width, (0.05 + number * _SMALL_LINE) / total
            text = self.figure.text(*place, line, size=SMALL_FONT_SIZE, color="#555")
            # A ligature would make a PDF embed its font twice, which is slow.
            text.set_fontfeatures(["-liga"])
        self.panels: list[Axes] = []
        for number in range(count):
            row, column = divmod(number, self.columns)
            x, y = left + column * (panel + between), below + (rows - 1 - row) * step + 0.4
            box = x / width, y / total, panel / width, height / total
            self.panels.append(self.figure.add_axes(box))
        for axes, heading in zip(self.panels, headings, strict=False):
            axes.set_title(heading, pad=3)
        self.axes = self.panels[0]

    def add_legend(self, handles: Sequence[Artist]) -> None:
        """One handle for each name that the sheet was given."""
        if self.keys:
            self.figure.legend(
                handles,
                self.keys,
                loc="upper center",
                ncols=self.legend_columns,
                borderaxespad=0.1,
                columnspacing=1,
                handletextpad=0.4,
                labelspacing=0.3,
            )


def _wrapped(note: str, width: float) -> str:
    note = one_line(note)
    columns = int(0.97 * len(note) * width / max(width_of(note, SMALL_FONT_SIZE), 1e-3))
    while width_of(text := textwrap.fill(note, max(columns, 1)), SMALL_FONT_SIZE) > width:
        columns -= 2
    return text


def bounds(estimates: Sequence[Estimate], scale: float = 100) -> np.ndarray:
    """Three rows: the values, and the low and high ends. What is undefined is NaN."""
    return scale * np.array([(each.value, each.low, each.high) for each in estimates], float).T


def draw_intervals(
    axes: Axes, rows: np.ndarray, figures: np.ndarray, style: Mapping[str, Any], thin: bool = False
) -> Artist:
    """A point and a bar in each row, from `bounds`. The points of thin groups are hollow."""
    value, low, high = figures
    axes.hlines(rows, low, high, color=style["color"], linewidth=0.9)
    [points] = axes.plot(
        value, rows, markerfacecolor="white" if thin else None, clip_on=False, **style
    )
    return points


def name_rows(axes: Axes, labels: Sequence[str], *, shown: bool = True) -> None:
    """The first row is at the top. Plain text is several times quicker to draw than ticks."""
    axes.set(yticks=[], ylim=(len(labels) - 0.5, -0.5))
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="x")
    beside = axes.get_yaxis_transform() + ScaledTranslation(-0.06, 0, axes.figure.dpi_scale_trans)
    for row, text in enumerate(labels if shown else ()):
        axes.text(0, row, text, transform=beside, ha="right", va="center")
