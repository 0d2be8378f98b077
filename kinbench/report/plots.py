"""The plots of a run's report. None shows a face."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from kinbench.report.det import draw_det, label_det
from kinbench.report.details import ANGLES, angle_label
from kinbench.report.figures import (
    Sheet,
    bounds,
    draw_intervals,
    label,
    margin_for,
    name_rows,
    saved,
    series,
    styled,
)
from kinbench.report.projection import Projection
from kinbench.report.summary import marked
from kinbench.report.terms import VIEW_LABELS
from kinbench.report.training_plots import history_plot, loss_plot
from kinbench.result import VIEWS, Estimate, LogLine, Result
from kinbench.stats.cells import rows_by
from kinbench.stats.views import decided_pairs

_RATES = {"Accuracy": "accuracy", "False matches": "fmr", "False non-matches": "fnmr"}
_BARS = "Bars are 95% intervals over families."
_THIN = "† marks too few families."
# More than these cannot be told apart in a legend.
_MOST_SERIES = 28

type Drawn = Iterator[tuple[str, str, Sheet]]


class Plot(NamedTuple):
    title: str
    caption: str
    url: str


def plots_of(
    result: Result,
    scores: pd.DataFrame,
    log: Sequence[LogLine],
    projection: Projection | None,
    selected: Sequence[LogLine] = (),
) -> list[Plot]:
    with styled():
        drawn = [*_of_test_pairs(result, scores), *_of_embeddings(result, projection)]
        return [
            Plot(title, caption, _data_url(saved(sheet.figure, "svg")))
            for title, caption, sheet in [*drawn, *_of_training(result, log, selected)]
        ]


def _data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _of_test_pairs(result: Result, scores: pd.DataFrame) -> Drawn:
    name, mark = result.views.main, result.standing
    view, decided, pairs = result.views[name], decided_pairs(scores, name), f"{VIEW_LABELS[name]}."
    groups = {
        marked(group, view.by_group.get(group)): decided.take(rows)
        for group, rows in rows_by(decided["group"]).items()
    }
    if cells := view.by_group:
        rates = {
            title: [getattr(cell, rate) for cell in cells.values()]
            for title, rate in _RATES.items()
        }
        sheet = _dots([marked(*each) for each in cells.items()], rates, "%", mark)
        yield "Rates by group", f"{pairs} {_BARS} {_THIN}", sheet
    groups = groups or {marked("all", view): decided}
    yield "DET curves", f"{pairs} Lower is better. {_THIN}", _det(groups, mark)
    sheet = _distributions(groups, view.fold_thresholds, mark)
    yield "Score distributions", f"{pairs} The line is the threshold. {_THIN}", sheet
    if relations := result.views.published.by_relation:
        labels = [marked(tag, view.by_relation.get(tag, cell)) for tag, cell in relations.items()]
        accuracies = {
            VIEW_LABELS[each]: [
                cell.accuracy if (cell := result.views[each].by_relation.get(tag)) else Estimate()
                for tag in relations
            ]
            for each in VIEWS
        }
        yield "Accuracy by relation", f"{_BARS} {_THIN}", _dots(labels, accuracies, "%", mark)


def _of_embeddings(result: Result, projection: Projection | None) -> Drawn:
    if result.angles:
        labels = [angle_label(*each) for each in result.angles.items()]
        angles = {
            kind.capitalize(): [getattr(each, kind) for each in result.angles.values()]
            for kind in ANGLES
        }
        caption = (
            "Intra: a face to its family's centre. Inter: a centre to the nearest among 20 "
            "families; † has fewer."
        )
        yield "Angles", caption, _dots(labels, angles, "degrees", result.standing)
    if projection:
        caption = f"{len(projection.points)} test faces. Distances between clusters mean little."
        yield "t-SNE of the embeddings", f"{caption} {_THIN}", _map(projection, result)


def _of_training(result: Result, log: Sequence[LogLine], selected: Sequence[LogLine]) -> Drawn:
    if len(log) < 2:
        return
    caption = "On the selection pairs. Step 0 is the untrained method; each fold has a line."
    yield "AUC over training", caption, history_plot(result, log, selected, "auc", "AUC (%)")
    if any(line.loss is not None for line in log):
        about = "The mean between two validations, in the first fold."
        yield "Loss over training", about, loss_plot(result, log)
    if log[0].group_std is not None:
        sheet = history_plot(result, log, selected, "group_std", "Std across groups (points)")
        yield "Std over training", caption, sheet


def _dots(names: list[str], dots: Mapping[str, list[Estimate]], unit: str, mark: str) -> Sheet:
    labels = [label(each, 16) for each in names]
    height = max(1.9, 0.27 * len(labels))
    sheet = Sheet(mark, height=height, left=margin_for(labels), legend=list(dots))
    handles = []
    for number, estimates in enumerate(dots.values()):
        rows = np.arange(len(labels)) + 0.22 * (number - (len(dots) - 1) / 2)
        figures = bounds(estimates, 100 if unit == "%" else 1)
        handles.append(draw_intervals(sheet.axes, rows, figures, series(number)))
    name_rows(sheet.axes, labels)
    sheet.axes.set_xlabel(unit)
    sheet.add_legend(handles)
    return sheet


def _det(groups: Mapping[str, pd.DataFrame], mark: str) -> Sheet:
    names = list(groups)[:_MOST_SERIES]
    sheet = Sheet(
        mark + f"; the first {len(names)} groups" * (len(groups) > len(names)), legend=names
    )
    sheet.add_legend([draw_det(sheet.axes, [groups[name]], n) for n, name in enumerate(names)])
    label_det(sheet.axes)
    return sheet


def _distributions(groups: Mapping[str, pd.DataFrame], thresholds: list[float], mark: str) -> Sheet:
    labels = [label(each, 16) for each in groups]
    height = max(1.9, 0.27 * len(labels))
    sheet = Sheet(mark, height=height, left=margin_for(labels), legend=["Kin", "Non-kin"])
    everything = np.concatenate([pairs["margin"] for pairs in groups.values()])
    edges = np.histogram_bin_edges(everything, 30, np.quantile(everything, [0.001, 0.999]).tolist())
    for row, pairs in enumerate(groups.values()):
        counts = [
            np.histogram(pairs["margin"][pairs["label"] == kin], edges)[0] for kin in (True, False)
        ]
        shares = np.array([count / max(int(count.sum()), 1) for count in counts])
        handles = [
            sheet.axes.stairs(row + 0.45 - each, edges, baseline=row + 0.45, **series(n, line=True))
            for n, each in enumerate(0.85 * shares / max(shares.max(), 1e-9))
        ]
    sheet.axes.axvline(thresholds[0] if len(thresholds) == 1 else 0, color="black", linewidth=0.6)
    name_rows(sheet.axes, labels)
    sheet.axes.set_xlabel("Score less its fold's threshold" if len(thresholds) > 1 else "Score")
    sheet.add_legend(handles)
    return sheet


def _map(projection: Projection, result: Result) -> Sheet:
    points, groups = np.array(projection.points), rows_by(pd.Series(projection.groups))
    cells = result.views[result.views.main].by_group
    names = [marked(name, cells.get(name)) for name in groups]
    sheet = Sheet(result.standing, left=0.12, legend=names if len(names) <= _MOST_SERIES else ())
    sheet.add_legend(
        [
            sheet.axes.plot(*points[rows].T, markersize=2.5, alpha=0.8, **series(number))[0]
            for number, rows in enumerate(groups.values())
        ]
    )
    sheet.axes.set_axis_off()
    return sheet
