"""The plots of a run's report. None shows a face."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from kinbench.report.figures import figure, series
from kinbench.report.projection import Projection
from kinbench.report.summary import marked
from kinbench.result import VIEWS, Estimate, LogLine, Result
from kinbench.stats.cells import rows_by
from kinbench.stats.roc import Roc
from kinbench.stats.views import decided_pairs

_DET_TICKS = np.array([1, 5, 20, 50, 80, 95])


class Plot(NamedTuple):
    title: str
    caption: str
    url: str


def plots_of(
    result: Result, scores: pd.DataFrame, log: Sequence[LogLine], projection: Projection | None
) -> list[Plot]:
    name = "controlled" if result.views.controlled.pairs else "published"
    view, decided = result.views[name], decided_pairs(scores, name)
    groups = {group: decided.take(rows) for group, rows in rows_by(decided["group"]).items()} or {
        "all": decided
    }
    in_view, plots = f"{name.capitalize()} view.", []

    def add(title: str, caption: str, draw: Callable[[Axes], None], **layout: float) -> None:
        plots.append(Plot(title, caption, figure(draw, result.standing, **layout)))

    def add_dots(
        title: str, caption: str, labels: list[str], dots: Mapping[str, list[Estimate]], unit: str
    ) -> None:
        if labels:
            draw = partial(_dots, labels=labels, dots=dots, unit=unit)
            add(title, caption, draw, height=max(3.6, 1.2 + 0.3 * len(labels)), left=0.24)

    rates = {"Accuracy": "accuracy", "False matches": "fmr", "False non-matches": "fnmr"}
    add_dots(
        "Rates by group",
        f"{in_view} Bars are 95% intervals over families; † marks too few families.",
        [marked(group, cell) for group, cell in view.by_group.items()],
        {
            title: [getattr(cell, rate) for cell in view.by_group.values()]
            for title, rate in rates.items()
        },
        "%",
    )
    add("DET curves", f"{in_view} Lower is better.", partial(_det, groups=groups))
    draw = partial(_distributions, groups=groups, thresholds=view.fold_thresholds)
    add("Score distributions", f"{in_view} The line is the threshold.", draw, left=0.24)
    relations = result.views.published.by_relation
    add_dots(
        "Accuracy by relation",
        "Bars are 95% intervals over families; † marks too few families.",
        [marked(tag, cell) for tag, cell in relations.items()],
        {
            each.capitalize(): [
                cell.accuracy if (cell := result.views[each].by_relation.get(tag)) else Estimate()
                for tag in relations
            ]
            for each in VIEWS
        },
        "%",
    )
    add_dots(
        "Angles",
        (
            "Intra: a face to its family's centre. Inter: a centre to the nearest among 20 "
            "families; † has fewer."
        ),
        [group + "†" * (angles.families < 20) for group, angles in result.angles.items()],
        {
            kind.capitalize(): [getattr(angles, kind) for angles in result.angles.values()]
            for kind in ("intra", "inter")
        },
        "degrees",
    )
    if projection:
        caption = f"{len(projection.points)} test faces. Distances between clusters mean little."
        add("t-SNE of the embeddings", caption, partial(_map, projection=projection), left=0.03)
    if len(log) > 1:
        caption = "On the selection pairs. Step 0 is the untrained method; each fold has a line."
        add("AUC over training", caption, partial(_history, log=log, field="auc", label="AUC (%)"))
        if any(line.loss is not None for line in log):
            about = "The mean between two validations, in the first fold."
            add("Loss over training", about, partial(_losses, log=log))
        if log[0].group_std is not None:
            draw = partial(_history, log=log, field="group_std", label="Std across groups (points)")
            add("Std over training", caption, draw)
    return plots


def _dots(axes: Axes, labels: list[str], dots: Mapping[str, list[Estimate]], unit: str) -> None:
    for number, (title, estimates) in enumerate(dots.items()):
        value, low, high = np.array(
            [(each.value, each.low, each.high) for each in estimates], float
        ).T * (100 if unit == "%" else 1)
        rows = np.arange(len(labels)) + 0.22 * (number - (len(dots) - 1) / 2)
        axes.hlines(rows, low, high, color=series(number)["color"], linewidth=1.2)
        axes.plot(value, rows, label=title, markersize=5, **series(number))
    _name_rows(axes, labels)
    axes.set_xlabel(unit)
    axes.grid(axis="x", color="#e4e4e4")


def _name_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(
        range(len(labels)), [label if len(label) < 16 else label[:14] + "…" for label in labels]
    )
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _det(axes: Axes, groups: Mapping[str, pd.DataFrame]) -> None:
    limits = ndtri([0.005, 0.98])
    for number, (name, pairs) in enumerate(groups.items()):
        if pairs["label"].nunique() == 2:
            roc = Roc.of(pairs["label"].to_numpy(), pairs["margin"].to_numpy())
            kept = np.linspace(0, len(roc.fpr) - 1, 400).astype(int)
            axes.plot(
                *ndtri(np.clip([roc.fpr[kept], 1 - roc.tpr[kept]], 1e-4, 1 - 1e-4)),
                label=name,
                **series(number, line=True),
            )
    for axis, title in ((axes.xaxis, "False matches (%)"), (axes.yaxis, "False non-matches (%)")):
        axis.set_ticks(ndtri(_DET_TICKS / 100), list(map(str, _DET_TICKS)))
        axis.set_label_text(title)
    axes.set(xlim=limits, ylim=limits)
    axes.grid(color="#e4e4e4")


def _distributions(axes: Axes, groups: Mapping[str, pd.DataFrame], thresholds: list[float]) -> None:
    everything = np.concatenate([pairs["margin"] for pairs in groups.values()])
    edges = np.histogram_bin_edges(everything, 30, np.quantile(everything, [0.001, 0.999]).tolist())
    for row, pairs in enumerate(groups.values()):
        counts = [
            np.histogram(pairs["margin"][pairs["label"] == kin], edges)[0] for kin in (True, False)
        ]
        shares = np.array([count / max(int(count.sum()), 1) for count in counts])
        for number, (title, height) in enumerate(
            zip(("Kin", "Non-kin"), 0.85 * shares / max(shares.max(), 1e-9), strict=True)
        ):
            axes.stairs(
                row + 0.45 - height,
                edges,
                baseline=row + 0.45,
                label=None if row else title,
                linewidth=1.3,
                **series(number, line=True),
            )
    axes.axvline(thresholds[0] if len(thresholds) == 1 else 0, color="black", linewidth=0.8)
    _name_rows(axes, list(groups))
    axes.set_xlabel("Score less its fold's threshold" if len(thresholds) > 1 else "Score")


def _map(axes: Axes, projection: Projection) -> None:
    points = np.array(projection.points)
    for number, (name, rows) in enumerate(rows_by(pd.Series(projection.groups)).items()):
        axes.plot(*points[rows].T, label=name, markersize=4, alpha=0.8, **series(number))
    axes.set_axis_off()


def _history(axes: Axes, log: Sequence[LogLine], field: str, label: str) -> None:
    for _, lines in pd.DataFrame(dict(line) for line in log).groupby(["fold", "member"]):
        axes.plot(
            lines["step"], 100 * lines[field], marker="o", markersize=3, **series(0, line=True)
        )
    axes.set(xlabel="Step", ylabel=label)
    axes.locator_params(nbins=5)
    axes.grid(color="#e4e4e4")


def _losses(axes: Axes, log: Sequence[LogLine]) -> None:
    first = [line for line in log if not (line.fold or line.member) and line.loss is not None]
    terms = pd.DataFrame([line.terms or {"loss": line.loss or 0.0} for line in first])
    for number, (name, values) in enumerate(terms.items()):
        steps = [line.step for line in first]
        axes.plot(steps, values, label=name, marker="o", markersize=3, **series(number, line=True))
    axes.set(xlabel="Step", ylabel="Loss")
    axes.locator_params(nbins=5)
    axes.grid(color="#e4e4e4")
