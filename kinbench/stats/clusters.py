"""95% intervals that treat the family, on either side of a pair, as the unit of sampling.

An estimate's error is a sum of one `influence` for each pair. Its variance comes from leaving out
one family at a time; docs/statistics.md has the formulas and their simulated coverage.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from kinbench.result import Estimate
from kinbench.stats.uncertainty import Tested, Uncertainty, tested

ENOUGH_FAMILIES = 10
_ONE_FAMILY = "an interval needs two families or more"


def undefined(reason: str) -> Estimate:
    return Estimate(reason=reason)


def effective(counts: np.ndarray) -> float:
    """How many equally large families would carry as much information."""
    return float(counts.sum() ** 2 / (counts**2).sum()) if counts.any() else 0.0


class Clusters:
    """Some pairs, by their labels and the family numbers of their two sides."""

    def __init__(self, label: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        codes, families = pd.factorize(np.concatenate([first, second]))
        self.label, self.size = label, len(families)
        self.first, self.second = codes[: len(label)], codes[len(label) :]
        self.across = np.flatnonzero(self.first != self.second)

    def take(self, rows: np.ndarray) -> Clusters:
        return Clusters(self.label[rows], self.first[rows], self.second[rows])

    @cached_property
    def families(self) -> int:
        """Those with a kin pair here: a face in no kin pair may pass for a family of its own."""
        return int(
            np.count_nonzero(
                np.bincount(self.first[self.label] if self.label.any() else self.first)
            )
        )

    @cached_property
    def effective_families(self) -> float:
        """By the pairs' first faces, or by the kin pairs alone if they come from fewer."""
        sides = [self.first, self.first[self.label]] if self.label.any() else [self.first]
        return min(effective(np.bincount(side)) for side in sides)

    def by_family(self, values: np.ndarray) -> np.ndarray:
        """For each family, the sum over the pairs that touch it."""
        on_second = np.bincount(self.second[self.across], values[self.across], self.size)
        return np.bincount(self.first, values, self.size) + on_second

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Less the mean of each pair's label: a list's mix of labels is by design, not chance."""
        means = np.bincount(self.label, values, 2) / np.maximum(
            np.bincount(self.label, minlength=2), 1
        )
        return values - means[self.label.astype(int)]

    def variance(self, influence: np.ndarray) -> float:
        jackknife, counted_twice, independent = ((each**2).sum() for each in self._terms(influence))
        return float(max(jackknife - counted_twice, independent))

    def variances_of_differences(self, influences: Sequence[np.ndarray]) -> np.ndarray:
        """`variance(a - b)` for every two influences, as a matrix, with one pass over each."""

        def squared_distances(vectors: Sequence[np.ndarray]) -> np.ndarray:
            stacked = np.array(vectors)
            products = stacked @ stacked.T
            return np.add.outer(products.diagonal(), products.diagonal()) - 2 * products

        terms = zip(*map(self._terms, influences), strict=True)
        jackknife, counted_twice, independent = map(squared_distances, terms)
        return np.maximum(jackknife - counted_twice, independent).clip(0)

    def _terms(self, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The vectors whose sums of squares make the variance. Each is linear in `influence`."""
        left_out = np.zeros(self.size)
        for side, remaining in self._remaining:
            left_out += self.by_family(influence * side) / remaining
        jackknife = left_out * math.sqrt(1 - 1 / max(self.effective_families, 2))
        # A pair across two families is in both their sums.
        return jackknife, np.bincount(self._family_pair, influence[self.across]), influence

    def rate(self, value: float, influence: np.ndarray) -> Estimate:
        """A Wilson interval, for as many independent pairs as would give this variance."""
        if self.families < 2:
            return Estimate(value=value, reason=_ONE_FAMILY)
        variance = self.variance(influence)
        pairs = float(self.families)
        if variance > 1e-18 and 0 < value < 1:
            pairs = max(value * (1 - value) / variance, self.effective_families / 2)
        widening = self._quantile**2 / pairs
        centre = (value + widening / 2) / (1 + widening)
        half = math.sqrt(widening * value * (1 - value) + widening**2 / 4) / (1 + widening)
        return Estimate(
            value=value,
            low=max(0, min(value, centre - half)),
            high=min(1, max(value, centre + half)),
        )

    def share(self, happened: np.ndarray) -> Estimate:
        values = happened.astype(float)
        return self.rate(float(values.mean()), self.influence_on_mean(values))

    def uncertainty(self, influence: np.ndarray) -> Uncertainty:
        return Uncertainty(self.variance(influence), self.degrees_of_freedom)

    def influence_on_mean(self, values: np.ndarray) -> np.ndarray:
        return self.centred(values) / len(values)

    def difference(
        self, value: float, influence: np.ndarray, *seeds: Sequence[float] | np.ndarray
    ) -> Tested:
        """Between two methods' rates on these same pairs. `seeds` are each one's rates by seed."""
        if self.families < 2:
            return Tested(value=value, reason=_ONE_FAMILY)
        return tested(value, sum(map(Uncertainty.of_mean, seeds), self.uncertainty(influence)))

    def mean_difference(
        self, differences: np.ndarray, *seeds: Sequence[float] | np.ndarray
    ) -> Tested:
        return self.difference(
            float(differences.mean()), self.influence_on_mean(differences), *seeds
        )

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, since the largest families dominate the variance's own estimate."""
        return max(min(effective(np.bincount(self.first) ** 2.0), self.effective_families - 1), 1)

    @cached_property
    def _quantile(self) -> float:
        return Uncertainty(1, self.degrees_of_freedom).quantile()

    @cached_property
    def _remaining(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each label, the share of its pairs that is left without each family."""
        sides = [side for side in (self.label, ~self.label) if side.any()]
        return [(side, np.maximum(1 - self.by_family(side) / side.sum(), 0.1)) for side in sides]

    @cached_property
    def _family_pair(self) -> np.ndarray:
        first, second = self.first[self.across], self.second[self.across]
        return pd.factorize(np.minimum(first, second) * self.size + np.maximum(first, second))[0]
