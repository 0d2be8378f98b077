"""Standard errors that add: one over families, and one over each method's seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from kinbench.result import Estimate

SIGNIFICANCE = 0.05


class Tested(Estimate):
    """A difference, with the chance of one so large if the true difference were zero."""

    p_value: float | None = None


@dataclass(frozen=True)
class Uncertainty:
    """A variance, and the degrees of freedom with which it was estimated."""

    variance: float
    freedom: float = math.inf

    @classmethod
    def of_mean(cls, seeds: Sequence[float] | np.ndarray) -> Uncertainty:
        """With one seed it is unknown, and adds nothing."""
        count = len(seeds)
        return cls(float(np.var(seeds, ddof=1)) / count, count - 1) if count > 1 else cls(0)

    @classmethod
    def of_margin(cls, margin: float) -> Uncertainty:
        """From the distance between a value and one end of its 95% interval."""
        return cls(float(margin / ndtri(1 - SIGNIFICANCE / 2)) ** 2)

    def __add__(self, other: Uncertainty) -> Uncertainty:
        """With Welch and Satterthwaite's degrees of freedom."""
        variance = self.variance + other.variance
        doubt = sum(each.variance**2 / each.freedom for each in (self, other))
        return Uncertainty(variance, variance**2 / doubt if doubt else math.inf)

    def margin(self, comparisons: int = 1) -> float:
        """Half the width of a 95% interval that holds for so many comparisons at once."""
        return self.quantile(comparisons) * math.sqrt(self.variance)

    def quantile(self, comparisons: int = 1) -> float:
        return float(stdtrit(self.freedom, 1 - SIGNIFICANCE / 2 / comparisons))

    def p_value(self, difference: float) -> float:
        error = max(math.sqrt(self.variance), 1e-12)
        return float(2 * stdtr(self.freedom, -abs(difference) / error))


def tested(difference: float, below: Uncertainty, above: Uncertainty | None = None) -> Tested:
    """A difference between two rates. It may be less certain in one direction than the other."""
    above = above or below
    return Tested(
        value=difference,
        low=max(difference - below.margin(), -1),
        high=min(difference + above.margin(), 1),
        p_value=(below if difference > 0 else above).p_value(difference),
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false claim among them is what one of them would give."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()
