"""Paired differences between two methods' decisions on the same pairs."""

import numpy as np
import pandas as pd

from kinbench.errors import KinbenchError
from kinbench.result import VIEWS, Estimate, Record
from kinbench.stats.cells import auc_influence, clusters_of, rows_by
from kinbench.stats.clusters import ENOUGH_FAMILIES, undefined
from kinbench.stats.roc import Roc
from kinbench.stats.views import decided_pairs

_PAIR = ["fold", "first", "companions", "second", "label"]


class Difference(Record):
    """The first run less the second."""

    accuracy: Estimate
    fmr: Estimate
    fnmr: Estimate
    auc: Estimate
    too_few_families: bool
    # The more accurate run, "tie" if the interval holds zero, None with too few families.
    verdict: str | None


class ViewDifference(Difference):
    by_group: dict[str, Difference]
    by_relation: dict[str, Difference]


class Comparison(Record):
    first: str
    second: str
    standing: str
    views: dict[str, ViewDifference]


def differences(scores: list[pd.DataFrame], names: list[str]) -> dict[str, ViewDifference]:
    views: dict[str, ViewDifference] = {}
    for view in VIEWS:
        one, other = (
            decided_pairs(each, view).sort_values(_PAIR, ignore_index=True) for each in scores
        )
        if not one[_PAIR].equals(other[_PAIR]):
            raise KinbenchError(
                f"The runs were tested on different {view} pairs ({len(one):,} and "
                f"{len(other):,}), so they "
                "cannot be paired. Evaluate both on one protocol, with --from if need be."
            )
        if len(one):
            parts = {
                f"by_{column}": {
                    name: _difference(one.take(rows), other.take(rows), names)
                    for name, rows in rows_by(one[column]).items()
                }
                for column in ("group", "relation")
            }
            views[view] = ViewDifference.model_validate(
                dict(_difference(one, other, names)) | parts
            )
    return views


def _difference(one: pd.DataFrame, other: pd.DataFrame, names: list[str]) -> Difference:
    clusters = clusters_of(one)
    label = clusters.label
    more_errors = one["wrong"].to_numpy(float) - other["wrong"].to_numpy(float)

    def error_rate(side: np.ndarray) -> Estimate:
        return (
            clusters.take(side).mean_difference(more_errors[side])
            if side.any()
            else undefined("no such pairs")
        )

    auc = undefined("needs both kin and non-kin pairs")
    if label.any() and not label.all():
        a, b = (Roc.of(label, table["margin"].to_numpy()) for table in (one, other))
        auc = clusters.difference(a.auc - b.auc, auc_influence(a, label) - auc_influence(b, label))
    accuracy = clusters.mean_difference(0 - more_errors)
    thin = clusters.effective_families < ENOUGH_FAMILIES
    verdict = (
        names[0] if (accuracy.low or 0) > 0 else names[1] if (accuracy.high or 0) < 0 else "tie"
    )
    return Difference(
        accuracy=accuracy,
        fmr=error_rate(~label),
        fnmr=error_rate(label),
        auc=auc,
        too_few_families=thin,
        verdict=None if thin else verdict,
    )
