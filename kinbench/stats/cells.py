"""The rates of one cell: a relation, a group, both, or all the pairs."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kinbench.data.pairs import FAMILIES, side_codes
from kinbench.result import Cell, Estimate
from kinbench.stats.clusters import ENOUGH_FAMILIES, Clusters, undefined
from kinbench.stats.roc import Roc


@dataclass(frozen=True)
class Outcomes:
    """Decided pairs. `score` is None where only counts of errors are known."""

    clusters: Clusters
    wrong: np.ndarray
    score: np.ndarray | None

    @classmethod
    def of(cls, decided: pd.DataFrame) -> Outcomes:
        score = decided["margin"].to_numpy() if "margin" in decided else None
        return cls(clusters_of(decided), decided["wrong"].to_numpy(), score)

    def take(self, rows: np.ndarray) -> Outcomes:
        return Outcomes(
            self.clusters.take(rows),
            self.wrong[rows],
            None if self.score is None else self.score[rows],
        )


def clusters_of(pairs: pd.DataFrame) -> Clusters:
    return Clusters(pairs["label"].to_numpy(), *side_codes(pairs, FAMILIES)[:2])


def cell_of(outcomes: Outcomes) -> Cell:
    clusters, label = outcomes.clusters, outcomes.clusters.label

    def error_rate(side: np.ndarray, name: str) -> Estimate:
        return (
            clusters.take(side).share(outcomes.wrong[side])
            if side.any()
            else undefined(f"no {name} pairs")
        )

    auc = tar_1 = tar_10 = undefined("needs both kin and non-kin pairs")
    if outcomes.score is not None and label.any() and not label.all():
        roc = Roc.of(label, outcomes.score)
        auc = clusters.rate(roc.auc, auc_influence(roc, label))
        tar_1, tar_10 = (_tar_at_far(clusters, roc, far) for far in (0.01, 0.1))
    return Cell(
        pairs=len(label),
        kin_pairs=int(label.sum()),
        families=clusters.families,
        effective_families=clusters.effective_families,
        too_few_families=clusters.effective_families < ENOUGH_FAMILIES,
        accuracy=clusters.share(1 - outcomes.wrong) if len(label) else undefined("no pairs"),
        fmr=error_rate(~label, "non-kin"),
        fnmr=error_rate(label, "kin"),
        auc=auc,
        tar_at_far_1=tar_1,
        tar_at_far_10=tar_10,
    )


def auc_influence(roc: Roc, label: np.ndarray) -> np.ndarray:
    """From DeLong's placements: the share of the other label that each pair outranks."""
    non_kin_above, kin_above = (
        (rate[roc.level] + rate[roc.level - 1]) / 2 for rate in (roc.fpr, roc.tpr)
    )
    return np.where(
        label, (1 - non_kin_above - roc.auc) / label.sum(), (kin_above - roc.auc) / (~label).sum()
    )


def _tar_at_far(clusters: Clusters, roc: Roc, far: float) -> Estimate:
    label = clusters.label
    if (~label).sum() * far < 1:
        return undefined(f"needs {round(1 / far)} non-kin pairs")
    below, level, above = np.searchsorted(roc.fpr, np.array([far / 2, far, far * 2]) + 1e-12) - 1
    if not level:
        return undefined("the highest scores are tied, or already exceed this FAR")
    # The threshold is itself estimated, and its error moves the TAR along the curve.
    slope = (roc.tpr[above] - roc.tpr[below]) / (far * math.log(4))
    accepted = clusters.centred((roc.level <= level).astype(float))
    influence = accepted * np.where(label, 1 / label.sum(), -slope / (~label).sum())
    return clusters.rate(float(roc.tpr[level]), influence)


def rows_by(column: pd.Series) -> dict[str, np.ndarray]:
    """The row numbers of each value in a column, leaving out the unlabelled."""
    codes, names = pd.factorize(column, sort=True)
    order = np.argsort(codes.astype(np.int16 if len(names) < 2**15 else np.int64), kind="stable")
    rows = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    return {name: part for name, part in zip(names, rows, strict=False) if name}
