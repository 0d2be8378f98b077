"""What equalized odds costs: fairlearn's per-group thresholds, fitted on validation pairs."""

import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.base import BaseEstimator

from kinbench.errors import KinbenchError
from kinbench.result import VIEWS, Mitigation, Result
from kinbench.stats.cells import clusters_of
from kinbench.stats.views import Fold, decided_pairs, describe, folds_of


class _GivenScores(BaseEstimator):
    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, scores: np.ndarray, labels: np.ndarray) -> _GivenScores:
        return self

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(scores)[:, 0]


def with_equalized_odds(result: Result, scores: pd.DataFrame) -> Result:
    if len(result.views.published.by_group) < 2:
        raise KinbenchError("--equalized-odds needs pairs from two groups or more.")
    result = result.model_copy(deep=True)
    for view in VIEWS:
        if folds := folds_of(scores, view):
            result.views[view].equalized_odds = _mitigation(
                decided_pairs(scores, view, folds), folds
            )
    return result


def _mitigation(before: pd.DataFrame, folds: list[Fold]) -> Mitigation:
    left_alone: set[str] = set()
    kin = np.concatenate([_decide(fold, left_alone) for fold in folds])
    after = before.drop(columns="margin").assign(wrong=kin != before["label"])
    figures = describe(after)
    change = before["wrong"].to_numpy(float) - after["wrong"].to_numpy(float)
    return Mitigation(
        accuracy=figures["accuracy"],
        accuracy_change=clusters_of(before).mean_difference(change),
        equalized_odds_difference=figures["fairness"].equalized_odds_difference,
        groups_left_alone=sorted(left_alone - {""}),
    )


def _decide(fold: Fold, left_alone: set[str]) -> np.ndarray:
    """A group that validation shows with one label, or not at all, keeps the common threshold."""
    labels_seen = fold.validation.groupby("group")["label"].nunique().drop("", errors="ignore")
    groups = labels_seen.index[labels_seen == 2]
    fit, covered = (
        fold.validation[fold.validation["group"].isin(groups)],
        fold.test["group"].isin(groups).to_numpy(),
    )
    left_alone.update(fold.test["group"][~covered])
    kin = fold.test["score"].to_numpy() >= fold.threshold
    if covered.any():
        optimizer = ThresholdOptimizer(
            estimator=_GivenScores(),
            constraints="equalized_odds",
            objective="balanced_accuracy_score",
            prefit=True,
            predict_method="predict",
        )
        optimizer.fit(
            fit[["score"]].to_numpy(float),
            fit["label"].to_numpy(int),
            sensitive_features=fit["group"].to_numpy(object),
        )
        test = fold.test[covered]
        kin[covered] = optimizer.predict(
            test[["score"]].to_numpy(float),
            sensitive_features=test["group"].to_numpy(object),
            random_state=0,
        )
    return kin
