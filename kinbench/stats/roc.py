"""What follows from the order of scores: the threshold, the ROC curve and the AUC."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Roc(NamedTuple):
    """Rates at each distinct score, from the highest down. `level` is each pair's place in them."""

    thresholds: np.ndarray
    tpr: np.ndarray
    fpr: np.ndarray
    level: np.ndarray

    @classmethod
    def of(cls, label: np.ndarray, score: np.ndarray) -> Roc:
        """Needs both labels. The curve starts at (0, 0), above every score."""
        negated, level = np.unique(-score, return_inverse=True)
        level += 1
        kin, non_kin = (
            np.bincount(level[side], minlength=len(negated) + 1).cumsum()
            for side in (label, ~label)
        )
        thresholds = np.concatenate([[np.inf], -negated])
        return cls(thresholds, kin / kin[-1], non_kin / non_kin[-1], level)

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.tpr, self.fpr))

    @property
    def youden_threshold(self) -> float:
        """The highest score that maximises TPR−FPR. Kin is `score >= threshold`."""
        return float(self.thresholds[1 + np.argmax((self.tpr - self.fpr)[1:])])


def sample_std(values: np.ndarray | list[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def validation_summary(pairs: pd.DataFrame, score: np.ndarray) -> tuple[float, float, float | None]:
    """AUC, accuracy and the std of the groups' accuracies, at these pairs' own threshold."""
    label = pairs["label"].to_numpy()
    roc = Roc.of(label, score)
    correct = pd.Series((score >= roc.youden_threshold) == label, pairs.index)
    by_group = correct.groupby(pairs["group"]).mean().drop("", errors="ignore")
    return roc.auc, float(correct.mean()), sample_std(by_group.to_numpy())
