"""What the std across groups would be for an equally accurate, perfectly fair method.

Such a method has the same error rates in every group, but families still differ: some look alike
and some do not. How much they differ is estimated within groups and pooled over all of them, so
a group of two families gets a wide floor and a real gap does not raise its own.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array, diags_array

from kinbench.result import NoiseFloor
from kinbench.stats.cells import Outcomes
from kinbench.stats.clusters import effective

DRAWS = 4000
# A family with this many pairs has a quarter of a large one's say in the pooled variances.
_SMALL_FAMILY = 10


class FairMethod:
    def __init__(self, outcomes: Outcomes, groups: Mapping[str, np.ndarray]) -> None:
        clusters, wrong = outcomes.clusters, outcomes.wrong.astype(float)
        self.names = list(groups)
        self.observed = np.array([wrong[rows].mean() for rows in groups.values()])
        group, residual = np.full(len(wrong), -1), np.zeros(len(wrong))
        for number, rows in enumerate(groups.values()):
            group[rows] = number
            residual[rows] = clusters.take(rows).centred(wrong[rows])
        labelled = group >= 0
        sizes = np.bincount(group[labelled], minlength=len(groups))

        self.mean = np.zeros(len(groups))
        covariance = np.zeros((len(groups), len(groups)))
        loadings, effects, weights, spreads = [], [], [], []
        for side, families_a_pair in (
            (clusters.label & labelled, 1),
            (~clusters.label & labelled, 2),
        ):
            # For each group and family, the pairs that touch both.
            own, across = np.flatnonzero(side), clusters.across[side[clusters.across]]
            places = group[np.r_[own, across]], np.r_[clusters.first[own], clusters.second[across]]
            touches = csr_array((np.ones(len(places[0])), places), (len(groups), clusters.size))
            count, total = touches.sum(0), clusters.by_family(residual * side)
            damping = 1 / (count + _SMALL_FAMILY)
            # Centring on a group's own mean hides part of each family's effect.
            share = diags_array(1 / np.maximum(touches.sum(1), 1)) @ touches
            hidden = 2 * families_a_pair * (touches * share).sum(0)
            hidden -= families_a_pair**2 * (share**2).sum(1) @ touches
            seen = np.maximum(1 - hidden / np.maximum(count, 1), 0)
            products = (total**2 - clusters.by_family(residual**2 * side)) * damping**2
            spread = max(products.sum(), 0) / max(
                (count * (count - 1) * seen * damping**2).sum(), 1e-9
            )
            rate = wrong[side].mean() if side.any() else 0.0
            spread = min(spread, rate * (1 - rate) / families_a_pair)
            pairs = np.bincount(group[side], minlength=len(groups))
            loading = diags_array(1 / sizes) @ touches
            pair_noise = rate * (1 - rate) - families_a_pair * spread
            covariance += spread * (loading @ loading.T).toarray() + np.diag(
                pair_noise * pairs / sizes**2
            )
            self.mean += rate * pairs / sizes
            loadings.append(loading)
            effects.append(total * damping)
            weights.append(count * damping)
            spreads.append(spread)
        bound = np.sqrt(spreads[0] * spreads[1])
        shared = np.clip(
            effects[0] @ effects[1] / max(weights[0] @ weights[1], 1e-9), -bound, bound
        )
        covariance += shared * (loadings[0] @ loadings[1].T + loadings[1] @ loadings[0].T).toarray()

        self.degrees_of_freedom = effective(weights[0] ** 2) - len(groups)
        random = np.random.RandomState(0)
        values, vectors = np.linalg.eigh(covariance)
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        freedom = max(self.degrees_of_freedom, 1)
        uncertain_scale = np.sqrt(freedom / random.chisquare(freedom, (DRAWS, 1)))
        self.errors = np.clip(
            self.mean + random.randn(DRAWS, len(groups)) @ root * uncertain_scale, 0, 1
        )

    def floor(self, names: Sequence[str]) -> NoiseFloor:
        columns = [self.names.index(name) for name in names]
        observed = float(self.observed[columns].std(ddof=1))
        if self.degrees_of_freedom < 2:
            return NoiseFloor(
                groups=list(names),
                observed=observed,
                reason="too few families to tell how they vary",
            )
        stds = self.errors[:, columns].std(axis=1, ddof=1)
        limit = float(np.quantile(stds, 0.95))
        return NoiseFloor(
            groups=list(names),
            observed=observed,
            expected=float(stds.mean()),
            limit=limit,
            exceeded=observed > limit + 1e-12,
        )
