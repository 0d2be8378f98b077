"""Scores with family effects and known true rates, for testing the statistics."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from kinbench.data.non_kin import _donors
from kinbench.stats.cells import Outcomes, cell_of
from kinbench.stats.clusters import Clusters
from kinbench.stats.fairness import judgement_of

# Kin scores are SHIFT + a[f] + noise; non-kin scores are b[f] + b[h] + noise. Both have variance 1.
SHIFT, THRESHOLD = 1.1, 0.6
KIN_VARIANCE, NON_KIN_VARIANCE, CORRELATION = 0.3, 0.04, 0.3
TRUTH = {
    "accuracy": (ndtr(THRESHOLD) + ndtr(SHIFT - THRESHOLD)) / 2,
    "fmr": ndtr(-THRESHOLD),
    "fnmr": ndtr(THRESHOLD - SHIFT),
    "auc": ndtr(SHIFT / np.sqrt(2)),
    "tar_at_far_1": ndtr(SHIFT + ndtri(0.01)),
    "tar_at_far_10": ndtr(SHIFT + ndtri(0.1)),
}


def simulate(sizes_by_group, random, *, shifts=None, non_kin_shifts=None, mixed=False):
    """Outcomes, and each group's rows. Non-kin pairs stay within a group unless `mixed`."""
    sizes = np.concatenate(sizes_by_group)
    family = np.repeat(np.arange(len(sizes)), sizes)
    group = np.repeat(np.arange(len(sizes_by_group)), [sum(each) for each in sizes_by_group])
    other = family.copy()
    for rows in [group >= 0] if mixed else [group == each for each in np.unique(group)]:
        other[rows] = family[rows][_donors(family[rows], random)]
    a, free = random.randn(2, len(sizes))
    b = np.sqrt(NON_KIN_VARIANCE) * (CORRELATION * a + np.sqrt(1 - CORRELATION**2) * free)
    kin = np.sqrt(KIN_VARIANCE) * a[family] + np.sqrt(1 - KIN_VARIANCE) * random.randn(len(family))
    kin += SHIFT + (0 if shifts is None else np.array(shifts)[group])
    non_kin = b[family] + b[other] + np.sqrt(1 - 2 * NON_KIN_VARIANCE) * random.randn(len(family))
    non_kin += 0 if non_kin_shifts is None else np.array(non_kin_shifts)[group]
    score, label = np.concatenate([kin, non_kin]), np.repeat([True, False], len(family))
    clusters = Clusters(label, np.tile(family, 2), np.concatenate([family, other]))
    groups = {str(each): np.flatnonzero(np.tile(group, 2) == each) for each in np.unique(group)}
    return Outcomes(clusters, (score >= THRESHOLD) != label, score), groups


def sizes_with(effective, pool, random):
    """Family sizes drawn from `pool` until they first make this many effective families."""
    sizes = random.choice(pool, 100 * effective)
    return sizes[: np.argmax(sizes.cumsum() ** 2 / (sizes**2).cumsum() >= effective) + 1]


def verdict_in(outcomes, groups):
    decisions = replace(outcomes, score=None)
    cells = {name: cell_of(decisions.take(rows)) for name, rows in groups.items()}
    return judgement_of(cells)["verdict"]
