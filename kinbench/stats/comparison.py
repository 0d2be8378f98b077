"""Paired differences between methods' decisions on the same pairs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from kinbench.result import Estimate, Record
from kinbench.stats.cells import auc_influence, clusters_of, rows_by
from kinbench.stats.clusters import ENOUGH_FAMILIES, Clusters
from kinbench.stats.gap_difference import PairedRate, gap_difference
from kinbench.stats.roc import Roc
from kinbench.stats.uncertainty import SIGNIFICANCE, Tested, holm

type Names = tuple[str, str]


class Difference(Record):
    """The first method less the second."""

    accuracy: Tested
    fmr: Tested
    fnmr: Tested
    auc: Tested
    too_few_families: bool
    # The more accurate method, "tie" if that is not shown, None with too few families.
    verdict: str | None


class ViewDifference(Difference):
    # Among the groups with enough families. The fairness gap is the larger of the other two.
    fmr_gap: Tested
    fnmr_gap: Tested
    fairness_gap: Tested
    # The method with the smaller fairness gap, "tie" if that is not shown, or None.
    fairer: str | None
    # Of `accuracy` and `fairness_gap`, corrected for every other two methods. Verdicts use these.
    adjusted_p_values: dict[str, float | None]
    by_group: dict[str, Difference]
    by_relation: dict[str, Difference]


class TwoMethods(Record):
    first: str
    second: str
    views: dict[str, ViewDifference]


class Figures(Record):
    """One method's, pooled over its seeds."""

    accuracy: Estimate
    fairness_gap: Estimate | None
    verdict: str | None
    explanation: str | None


class Compared(Record):
    name: str
    seeds: int
    views: dict[str, Figures]


class Comparison(TwoMethods):
    """`pairs` has every two methods. `first`, `second` and `views` repeat the first of them."""

    standing: str
    methods: list[Compared]
    pairs: list[TwoMethods]
    notes: list[str]


class _Decisions:
    """One method's decisions on some pairs, with a row for each seed."""

    def __init__(self, label: np.ndarray, wrong: np.ndarray, margin: np.ndarray) -> None:
        self.label, self.wrong, self.margin = label, wrong, margin

    def take(self, rows: np.ndarray) -> _Decisions:
        return _Decisions(self.label[rows], self.wrong[:, rows], self.margin[:, rows])

    @cached_property
    def auc(self) -> tuple[np.ndarray, np.ndarray]:
        """Each seed's, and each pair's influence on their mean."""
        curves = [Roc.of(self.label, margin) for margin in self.margin]
        influence = np.mean([auc_influence(roc, self.label) for roc in curves], axis=0)
        return np.array([roc.auc for roc in curves]), influence


class _Cell:
    """Every method's decisions on some of the pairs."""

    def __init__(self, clusters: Clusters, methods: Mapping[str, _Decisions]) -> None:
        self.clusters, self.methods = clusters, methods
        self.thin = clusters.effective_families < ENOUGH_FAMILIES

    def take(self, rows: np.ndarray) -> _Cell:
        methods = {name: each.take(rows) for name, each in self.methods.items()}
        return _Cell(self.clusters.take(rows), methods)

    @cached_property
    def by_error(self) -> dict[str, _Cell]:
        label = self.clusters.label
        sides = {"fmr": ~label, "fnmr": label}
        return {rate: self.take(side) for rate, side in sides.items() if side.any()}

    def wrong(self, names: Sequence[str]) -> list[np.ndarray]:
        return [self.methods[name].wrong for name in names]

    def more_errors(self, names: Sequence[str]) -> Tested:
        one, other = self.wrong(names)
        return self.clusters.mean_difference(
            one.mean(0) - other.mean(0), one.mean(1), other.mean(1)
        )

    def difference(self, names: Names) -> Difference:
        rates = dict.fromkeys(("fmr", "fnmr", "auc"), Tested(reason="needs kin and non-kin pairs"))
        rates |= {rate: part.more_errors(names) for rate, part in self.by_error.items()}
        if len(self.by_error) == 2:
            (a, on_a), (b, on_b) = (self.methods[name].auc for name in names)
            rates["auc"] = self.clusters.difference(a.mean() - b.mean(), on_a - on_b, a, b)
        accuracy = self.more_errors(names[::-1])
        verdict = None if self.thin else _higher(names, accuracy, accuracy.p_value)
        return Difference(accuracy=accuracy, **rates, too_few_families=self.thin, verdict=verdict)


def differences(methods: Mapping[str, Sequence[pd.DataFrame]]) -> dict[Names, ViewDifference]:
    """For each method, each seed's decided pairs of one view. All are in one order."""
    pairs = next(iter(methods.values()))[0]
    clusters = clusters_of(pairs)

    def decisions(seeds: Sequence[pd.DataFrame]) -> _Decisions:
        wrong, margin = (np.array([each[key] for each in seeds]) for key in ("wrong", "margin"))
        return _Decisions(clusters.label, wrong, margin)

    whole = _Cell(clusters, {name: decisions(seeds) for name, seeds in methods.items()})
    parts = {
        f"by_{column}": {name: whole.take(rows) for name, rows in rows_by(pairs[column]).items()}
        for column in ("group", "relation")
    }
    judged = [cell for cell in parts["by_group"].values() if not cell.thin]
    matches = list(combinations(methods, 2))
    found = [dict(whole.difference(names)) | _gaps(judged, names) for names in matches]
    adjusted = {
        key: _adjusted([each[key] for each in found]) for key in ("accuracy", "fairness_gap")
    }
    views = {}
    for place, (names, fields) in enumerate(zip(matches, found, strict=True)):
        p_values = {key: values[place] for key, values in adjusted.items()}
        if not whole.thin:
            fields["verdict"] = _higher(names, fields["accuracy"], p_values["accuracy"])
        fields["fairer"] = _higher(names[::-1], fields["fairness_gap"], p_values["fairness_gap"])
        for key, cells in parts.items():
            fields[key] = {name: cell.difference(names) for name, cell in cells.items()}
        views[names] = ViewDifference.model_validate(fields | {"adjusted_p_values": p_values})
    return views


def _gaps(groups: Sequence[_Cell], names: Names) -> dict[str, Tested]:
    fmr, fnmr = (
        [
            PairedRate.of(part.clusters, part.wrong(names))
            for group in groups
            if (part := group.by_error.get(rate))
        ]
        for rate in ("fmr", "fnmr")
    )
    return {
        "fmr_gap": gap_difference(fmr),
        "fnmr_gap": gap_difference(fnmr),
        "fairness_gap": gap_difference(fmr, fnmr),
    }


def _adjusted(differences: Sequence[Tested]) -> Sequence[float | None]:
    p_values = [each.p_value for each in differences if each.p_value is not None]
    return holm(p_values) if len(p_values) == len(differences) else [None] * len(differences)


def _higher(names: Sequence[str], difference: Tested, p_value: float | None) -> str | None:
    if p_value is None or difference.value is None:
        return None
    return "tie" if p_value >= SIGNIFICANCE else names[0] if difference.value > 0 else names[1]
