"""A run's decisions, for other tools."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kinbench.errors import KinbenchError, unknown_name
from kinbench.result import VIEWS, Result
from kinbench.runs.folder import read_result, read_scores
from kinbench.stats.grouping import regrouped
from kinbench.stats.views import decided_pairs


def metric_frame(
    run: Result | str | Path,
    view: str = "controlled",
    metrics: Mapping[str, Callable[..., float]] | None = None,
) -> Any:
    """Give a run's test decisions to fairlearn, for metrics that kinbench does not compute.

    The decisions are made at the run's threshold. Pairs that have no group are left out.

    Args:
        run: A result or a run's folder.
        view: `controlled` or `published`.
        metrics: Functions of the labels and the decisions, by name. The default is accuracy, the
            false-match rate and the false non-match rate.

    Returns:
        A `fairlearn.metrics.MetricFrame`.

    Example:
        >>> [result] = kinbench.run("demo", "cosine")
        >>> list(kinbench.metric_frame(result).by_group.index)
        ['East', 'North', 'South', 'West']
    """
    from fairlearn.metrics import MetricFrame, false_negative_rate, false_positive_rate
    from sklearn.metrics import accuracy_score

    if view not in VIEWS:
        raise unknown_name("view", view, VIEWS)
    decided = decided_pairs(regrouped(read_scores(run), read_result(run).grouped_by), view)
    decided = decided[decided["group"].ne("")]
    if decided.empty:
        raise KinbenchError("These pairs have no groups.")
    usual = {"accuracy": accuracy_score, "fmr": false_positive_rate, "fnmr": false_negative_rate}
    return MetricFrame(
        metrics=dict(metrics or usual),
        y_true=decided["label"].to_numpy(int),
        y_pred=(decided["label"] != decided["wrong"]).to_numpy(int),
        sensitive_features={"group": decided["group"].to_numpy(object)},
    )
