"""Groups entries into rankings, pools seeds, and tells which rows can be told apart."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np
from scipy.special import stdtr

from kinbench.errors import KinbenchError
from kinbench.leaderboard.entry import CELL_COLUMNS, Entry, conditions, pairs_from
from kinbench.result import VIEWS, Result, View
from kinbench.stats.cells import clusters_of
from kinbench.stats.clusters import ENOUGH_FAMILIES
from kinbench.stats.roc import sample_std
from kinbench.stats.views import describe

SIGNIFICANCE = 0.05


class Row:
    """One method, with each pair's error averaged over its seeds."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.result.seed or 0)
        self.name, self.result = entries[0].name, self.entries[0].result
        counts = [entry.counts() for entry in self.entries]
        self.cells = counts[0][[*CELL_COLUMNS, "pairs"]]
        if not all(each[self.cells.columns].equals(self.cells) for each in counts):
            raise KinbenchError(
                f"The seeds of '{self.name}' count different pairs. Run `kinbench verify`."
            )
        if len({entry.result.seed for entry in entries}) < len(entries):
            raise KinbenchError(f"'{self.name}' has two entries with one seed. Remove one.")
        pooled = self.cells.assign(errors=np.mean([each["errors"] for each in counts], axis=0))
        pairs = {view: pairs_from(pooled, view) for view in VIEWS}
        self.controlled_pairs = pairs["controlled"]
        self.views: dict[str, View] = {view: self.result.views[view] for view in VIEWS}
        if len(entries) > 1:
            self.views = {
                view: self.views[view].model_copy(update=describe(pairs[view])) for view in VIEWS
            }
        self.best_rank = self.worst_rank = 0

    @property
    def accuracy(self) -> float:
        return self.views["controlled"].accuracy.value or 0

    @property
    def seed_std(self) -> float | None:
        return sample_std(
            [entry.result.views.controlled.accuracy.value or 0 for entry in self.entries]
        )

    def mean(self, figure: Callable[[Result], float | None]) -> float | None:
        values = [value for entry in self.entries if (value := figure(entry.result)) is not None]
        return fmean(values) if values else None


@dataclass
class Ranking:
    """Rows that share a protocol version, lists, a backbone and a budget, best first."""

    key: str
    rows: list[Row]

    @property
    def result(self) -> Result:
        return self.rows[0].result


def rankings_of(entries: Iterable[Entry]) -> list[Ranking]:
    grouped: dict[str, dict[str, list[Entry]]] = {}
    for entry in entries:
        grouped.setdefault(conditions(entry.result), {}).setdefault(entry.name, []).append(entry)
    rankings = []
    for key, by_name in grouped.items():
        rows = sorted(map(Row, by_name.values()), key=lambda row: (-row.accuracy, row.name))
        _set_rank_ranges(rows)
        rankings.append(Ranking(key, rows))
    return sorted(
        rankings,
        key=lambda each: (
            each.result.synthetic,
            not each.result.official_lists,
            each.result.protocol,
            each.key,
        ),
    )


def holm(p_values: list[float]) -> list[bool]:
    """Which are significant, with the chance of any false claim held to 5%."""
    rejected = [False] * len(p_values)
    for place, index in enumerate(np.argsort(p_values, kind="stable")):
        if p_values[index] > SIGNIFICANCE / (len(p_values) - place):
            break
        rejected[index] = True
    return rejected


def _set_rank_ranges(rows: list[Row]) -> None:
    if not all(row.cells.equals(rows[0].cells) for row in rows):
        raise KinbenchError(
            "Entries that claim the same lists count different pairs. Run `kinbench verify`."
        )
    clusters = clusters_of(rows[0].controlled_pairs)
    if clusters.effective_families < ENOUGH_FAMILIES:
        return

    def p_value(better: Row, worse: Row) -> float:
        gain = (worse.controlled_pairs["wrong"] - better.controlled_pairs["wrong"]).to_numpy()
        error = math.sqrt(clusters.variance(clusters.centred(gain) / len(gain)))
        return float(2 * stdtr(clusters.degrees_of_freedom, -abs(gain.mean()) / max(error, 1e-12)))

    for row in rows:
        row.best_rank, row.worst_rank = 1, len(rows)
    matches = list(combinations(rows, 2))
    for (better, worse), apart in zip(
        matches, holm([p_value(*match) for match in matches]), strict=True
    ):
        better.worst_rank -= apart
        worse.best_rank += apart
