"""Plots of a run's training log."""

from collections.abc import Sequence

import pandas as pd

from kinbench.report.figures import Sheet, series
from kinbench.result import LogLine, Result


def history_plot(
    result: Result, log: Sequence[LogLine], selected: Sequence[LogLine], field: str, title: str
) -> Sheet:
    """One figure of the log over the steps, with a star on each model's chosen checkpoint."""
    models = pd.DataFrame(dict(line) for line in log).groupby(["fold", "member"])
    step = result.training.selected_step if result.training else None
    if not selected and len(models) == 1:
        selected = [line for line in log if line.step == step][-1:]
    # Of several models, a result itself records only the mean step.
    key = "Chosen checkpoint" if selected else "Mean step of the chosen checkpoints"
    sheet = Sheet(result.standing, left=0.55, legend=[] if step is None else [key])
    axes = sheet.axes
    for _, lines in models:
        axes.plot(
            lines["step"], 100 * lines[field], marker="o", markersize=2, **series(0, line=True)
        )
    if selected:
        chosen = pd.DataFrame(dict(line) for line in selected)
        sheet.add_legend(
            axes.plot(
                chosen["step"], 100 * chosen[field], "*", color=series(1)["color"], markersize=9
            )
        )
    elif step is not None:
        sheet.add_legend([axes.axvline(step, **series(1, line=True))])
    return _over_steps(sheet, title)


def loss_plot(result: Result, log: Sequence[LogLine]) -> Sheet:
    first = [line for line in log if not (line.fold or line.member) and line.loss is not None]
    terms = pd.DataFrame([line.terms or {"loss": line.loss or 0.0} for line in first])
    sheet, steps = (
        Sheet(result.standing, left=0.55, legend=list(terms)),
        [each.step for each in first],
    )
    sheet.add_legend(
        [
            sheet.axes.plot(steps, terms[name], marker="o", markersize=2, **series(n, line=True))[0]
            for n, name in enumerate(terms)
        ]
    )
    return _over_steps(sheet, "Loss")


def _over_steps(sheet: Sheet, title: str) -> Sheet:
    sheet.axes.set(xlabel="Step", ylabel=title)
    sheet.axes.locator_params(nbins=5)
    sheet.axes.grid()
    return sheet
