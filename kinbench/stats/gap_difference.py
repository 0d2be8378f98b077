"""Whether one method's gap between groups is smaller than another's, on the same pairs.

A gap is the largest of the signed differences between two groups' rates. Which difference is the
largest is itself uncertain, so the bounds hold whichever it is, and are somewhat wide.
"""

from collections.abc import Sequence
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

from kinbench.stats.clusters import Clusters
from kinbench.stats.uncertainty import Tested, Uncertainty, tested

# Any signed difference gives a valid bound, and only the largest few can give the best one.
_CANDIDATES = 12


class PairedRate(NamedTuple):
    """One group's FMR or FNMR under two methods."""

    by_seed: list[np.ndarray]
    uncertainties: list[Uncertainty]
    covariance: float

    @classmethod
    def of(cls, clusters: Clusters, wrong: Sequence[np.ndarray]) -> PairedRate:
        """`wrong` has each method's errors, with a row for each seed."""
        one, other = (clusters.influence_on_mean(each.mean(0)) for each in wrong)
        own = [clusters.uncertainty(each) for each in (one, other)]
        covariance = (own[0].variance + own[1].variance - clusters.variance(one - other)) / 2
        bound = np.sqrt(own[0].variance * own[1].variance)
        return cls([each.mean(1) for each in wrong], own, np.clip(covariance, -bound, bound))


def gap_difference(*kinds: Sequence[PairedRate]) -> Tested:
    """The first method's widest gap less the second's. Each kind of rate has one for each group."""
    rates = [rate for kind in kinds for rate in kind]
    starts = np.cumsum([0, *map(len, kinds)])
    ordered = [pair for span in pairwise(starts) for pair in permutations(range(*span), 2)]
    if not ordered:
        return Tested(reason="needs two groups with enough families")
    unit = np.eye(len(rates))
    contrasts = np.array([unit[high] - unit[low] for high, low in ordered])
    # For each method: each signed difference by seed, its mean, and its variance over families.
    by_seed = [contrasts @ np.array([rate.by_seed[side] for rate in rates]) for side in (0, 1)]
    means = [each.mean(1) for each in by_seed]
    variances = [
        contrasts**2 @ [rate.uncertainties[side].variance for rate in rates] for side in (0, 1)
    ]
    covariances = contrasts * [rate.covariance for rate in rates]
    least_known = sorted((rate.uncertainties[0] for rate in rates), key=lambda each: each.freedom)
    quantile = (least_known[0] + least_known[1]).quantile(len(ordered))

    def least_excess(one: int, other: int) -> float:
        top = np.argsort(-means[one])[:_CANDIDATES]
        shared = covariances[top] @ contrasts.T
        variance = np.maximum(variances[one][top, None] + variances[other] - 2 * shared, 0)
        return (means[one][top, None] - means[other] - quantile * np.sqrt(variance)).min(1).max()

    gaps = [each.max(0) for each in by_seed]
    over_seeds = Uncertainty.of_mean(gaps[0]) + Uncertainty.of_mean(gaps[1])
    of_means = means[0].max() - means[1].max()
    return tested(
        float(gaps[0].mean() - gaps[1].mean()),
        Uncertainty.of_margin(of_means - least_excess(0, 1)) + over_seeds,
        Uncertainty.of_margin(-of_means - least_excess(1, 0)) + over_seeds,
    )
