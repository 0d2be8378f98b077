"""Figures that compare methods, sized for a two-column paper. `plot` and the site draw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection

from kinbench.errors import examples
from kinbench.report.det import draw_det, label_det
from kinbench.report.figures import (
    COLUMN,
    PAGE,
    Sheet,
    bounds,
    draw_intervals,
    label,
    margin_for,
    name_rows,
    row_height,
    series,
)
from kinbench.report.summary import THIN, UNTRAINED, marked, untrained_mark
from kinbench.report.terms import VIEW_LABELS, group_word
from kinbench.report.verdicts import NOT_JUDGED, verdict_of
from kinbench.result import Result, Views
from kinbench.stats.cells import rows_by
from kinbench.stats.controls import TITLES

MOST_GROUPS, _FEW_METHODS = 12, 8
_BARS = "Bars are 95% intervals."
# Each verdict's series, which gives its colour and marker.
_VERDICT_SERIES = {"gap": 1, "undecided": 0, "small": 2, NOT_JUDGED: 6}


@dataclass(frozen=True)
class Plotted:
    """One method, with its views pooled over its seeds."""

    name: str
    seeds: Sequence[Result]
    views: Views


class Comparer:
    """Draws methods that were tested on the same pairs. Use it inside `figures.styled`."""

    def __init__(
        self, methods: Sequence[Plotted], view: str, conditions: str, notes: Sequence[str]
    ) -> None:
        """`conditions` is written on every figure, so that marks such as 'synthetic' travel."""
        # Figures on official lists and on others are not put in one order.
        self.methods = sorted(
            methods, key=lambda m: (m.seeds[0].standing, -(m.views[view].accuracy.value or 0))
        )
        self.name, self.views = view, [each.views[view] for each in self.methods]
        names = [each.name + untrained_mark(each.seeds) for each in self.methods]
        self.labels = [label(each) for each in names]
        self.names, self.rows = names, np.arange(len(names))
        self.groups = dict(list(self.views[0].by_group.items())[:MOST_GROUPS])
        untrained = [UNTRAINED] * any(untrained_mark(each.seeds) for each in methods)
        self.note = " ".join([f"{conditions}.", *notes, *untrained])

    def accuracy(self) -> Sheet:
        shown = list(dict.fromkeys([self.name, "published"]))
        keys = [marked(VIEW_LABELS[name], self.methods[0].views[name]) for name in shown]
        note = f"{self.note} {_BARS}" + f" {THIN}" * any("†" in each for each in keys)
        if floor := self.views[0].strongest_control:
            note += (
                f" The dashed line is the strongest control ({TITLES.get(floor[0], floor[0])}), "
                f"which cannot see kinship, on the {VIEW_LABELS[self.name].lower()} pairs."
            )
        sheet = Sheet(note, height=self._height(0.2), left=margin_for(self.labels), legend=keys)
        handles = []
        for number, name in enumerate(shown):
            figures = bounds([each.views[name].accuracy for each in self.methods])
            rows = self.rows + 0.36 * (number - (len(shown) - 1) / 2)
            handles.append(draw_intervals(sheet.axes, rows, figures, series(number)))
        if floor:
            sheet.axes.axvline(100 * (floor[1].value or 0), color="#555", linestyle="--", lw=0.7)
        name_rows(sheet.axes, self.labels)
        sheet.axes.set_xlabel("Accuracy (%)")
        sheet.add_legend(handles)
        return sheet

    def false_matches(self) -> Sheet | None:
        if len(self.groups) < 2:
            return None
        sheet = Sheet(
            f"{self._note_on_groups()} {_BARS}",
            width=PAGE if len(self.groups) > 2 else COLUMN,
            height=self._height(),
            left=margin_for(self.labels),
            titles=[marked(*each) for each in self.groups.items()],
        )
        for number, (group, cell) in enumerate(self.groups.items()):
            axes, figures = (
                sheet.panels[number],
                bounds([v.by_group[group].fmr for v in self.views]),
            )
            draw_intervals(axes, self.rows, figures, series(0), cell.too_few_families)
            name_rows(axes, self.labels, shown=number % sheet.columns == 0)
            axes.set(xlim=(0, 100), xticks=[0, 50, 100], xlabel="False matches (%)")
        return sheet

    def det(self, decided: Mapping[str, Sequence[pd.DataFrame]]) -> Sheet:
        """`decided` has each method's pairs for each seed, all in one order."""
        pairs = next(iter(decided.values()))[0]
        by_group = rows_by(pairs["group"])
        panels = {marked(name, cell): by_group[name] for name, cell in self.groups.items()}
        panels = panels or {marked("All pairs", self.views[0]): np.arange(len(pairs))}
        sheet = Sheet(
            f"{self._note_on_groups()} Lower is better.",
            width=PAGE if len(panels) > 1 else COLUMN,
            height=1.5 if len(panels) > 2 else 2.4,
            titles=list(panels),
            legend=self.names,
        )
        for number, (axes, rows) in enumerate(zip(sheet.panels, panels.values(), strict=True)):
            handles = [
                draw_det(axes, [seed.take(rows) for seed in decided[method.name]], place)
                for place, method in enumerate(self.methods)
            ]
            label_det(axes, leftmost=number % sheet.columns == 0)
        sheet.add_legend(handles)
        return sheet

    def tradeoff(self) -> Sheet | None:
        """Accuracy against the fairness gap. Names stand in a column, so none can overlap."""
        verdicts = [verdict_of(view) for view in self.views]
        if any(each.gap.value is None for each in verdicts):
            return None
        words = [word for word in _VERDICT_SERIES if word in {each.word for each in verdicts}]
        judged, margin = verdicts[0].judged, margin_for(self.labels) + 0.04
        sheet = Sheet(
            f"{self.note} The gap is the widest difference in false matches or false non-matches "
            f"among: {examples(judged, MOST_GROUPS)}. {_BARS}",
            width=COLUMN if margin < COLUMN / 2 and len(self.labels) <= _FEW_METHODS else PAGE,
            height=max(self._height(), 1.9),
            right=margin,
            legend=[f"verdict: {word}" for word in words],
        )
        axes, gap = sheet.axes, bounds([each.gap for each in verdicts])
        accuracy = bounds([view.accuracy for view in self.views])
        colours = [series(_VERDICT_SERIES[each.word])["color"] for each in verdicts]
        axes.hlines(accuracy[0], gap[1], gap[2], colors=colours, linewidth=0.7, alpha=0.4)
        axes.vlines(gap[0], accuracy[1], accuracy[2], colors=colours, linewidth=0.7, alpha=0.4)
        handles = []
        for word in words:
            own = [each.word == word for each in verdicts]
            handles += axes.plot(gap[0, own], accuracy[0, own], **series(_VERDICT_SERIES[word]))
        axes.locator_params(nbins=5)
        axes.set(xlim=(0, axes.get_xlim()[1]), xlabel="Fairness gap (points; lower is fairer)")
        axes.set_ylabel(f"{VIEW_LABELS[self.name]} accuracy (%)")
        self._name_points(sheet, gap[0], accuracy[0])
        sheet.add_legend(handles)
        return sheet

    def _name_points(self, sheet: Sheet, x: np.ndarray, y: np.ndarray) -> None:
        axes = sheet.axes
        (_, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        inches = axes.get_position().size * sheet.figure.get_size_inches()
        points = np.column_stack([x / right, (y - bottom) / (top - bottom)])
        order, heights = np.argsort(-y, kind="stable"), np.empty(len(y))
        heights[order] = _spread(points[order, 1], row_height(self.labels) / inches[1])
        start, leaders = 1 + 0.06 / inches[0], []
        for text, point, height in zip(self.labels, points, heights, strict=True):
            axes.text(start + 0.03 / inches[0], height, text, transform=axes.transAxes, va="center")
            leaders.append([tuple(point), (start, height)])
        style: dict[str, Any] = {
            "colors": "#777",
            "linewidths": 0.4,
            "linestyles": ":",
            "clip_on": False,
        }
        axes.add_collection(
            LineCollection(leaders, transform=axes.transAxes, **style), autolim=False
        )

    def _height(self, least_for_a_row: float = 0) -> float:
        return max(len(self.labels) * max(row_height(self.labels), least_for_a_row), 0.6)

    def _note_on_groups(self) -> str:
        cells = list(self.groups.values()) or self.views[:1]
        note = f"{self.note} {VIEW_LABELS[self.name]} pairs"
        note += f", by {group_word(self.groups)}." if self.groups else "."
        note += f" The first {MOST_GROUPS} are shown." * (len(self.views[0].by_group) > MOST_GROUPS)
        return note + f" {THIN}" * any(cell.too_few_families for cell in cells)


def _spread(heights: np.ndarray, apart: float) -> np.ndarray:
    """Falling heights, moved until they are so far apart, and kept between 0 and 1."""
    steps = apart * np.arange(len(heights))
    pushed_down = np.minimum.accumulate(heights + steps)
    pushed_up = np.maximum.accumulate((heights + steps)[::-1])[::-1]
    level = (pushed_down + pushed_up) / 2
    return level.clip(steps[-1] + apart / 2, 1 - apart / 2) - steps
