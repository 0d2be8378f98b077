"""Groups entries into rankings, pools seeds, and tells which rows can be told apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import combinations, groupby
from statistics import fmean
from typing import Any

import numpy as np

from kinbench.errors import KinbenchError
from kinbench.leaderboard.entry import CELL_COLUMNS, Entry, pairs_from
from kinbench.result import VIEWS, Result, View
from kinbench.runs.spec import RANKING
from kinbench.stats.cells import clusters_of
from kinbench.stats.clusters import ENOUGH_FAMILIES
from kinbench.stats.roc import sample_std
from kinbench.stats.seeds import pooled_view
from kinbench.stats.uncertainty import SIGNIFICANCE, holm


class Row:
    """One method, with each figure averaged over its seeds."""

    def __init__(self, name: str, entries: list[Entry]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.result.seed or 0)
        self.name, self.result = name, self.entries[0].result
        counts = [entry.counts() for entry in self.entries]
        self.cells = counts[0][[*CELL_COLUMNS, "pairs"]]
        if not all(each[self.cells.columns].equals(self.cells) for each in counts):
            raise KinbenchError(
                f"The seeds of '{self.name}' count different pairs. Run `kinbench verify`."
            )
        if len({entry.result.seed for entry in entries}) < len(entries):
            raise KinbenchError(f"'{self.name}' has two entries with one seed. Remove one.")
        pooled = self.cells.assign(errors=np.mean([each["errors"] for each in counts], axis=0))
        self.controlled_pairs = pairs_from(pooled, "controlled")
        self.views: dict[str, View] = {
            view: pooled_view([entry.result.views[view] for entry in self.entries])
            for view in VIEWS
        }
        self.best_rank = self.worst_rank = 0

    @property
    def accuracy(self) -> float:
        return self.views["controlled"].accuracy.value or 0

    @property
    def seed_accuracies(self) -> list[float]:
        return [entry.result.views.controlled.accuracy.value or 0 for entry in self.entries]

    @property
    def seed_std(self) -> float | None:
        return sample_std(self.seed_accuracies)

    def mean(self, figure: Callable[[Result], float | None]) -> float | None:
        values = [value for entry in self.entries if (value := figure(entry.result)) is not None]
        return fmean(values) if values else None


@dataclass
class Ranking:
    """Rows whose runs have the same conditions, best first."""

    key: str
    rows: list[Row]
    # The conditions that its title would not show, where another ranking has the same title.
    distinctions: dict[str, object] = field(default_factory=dict)

    @property
    def result(self) -> Result:
        return self.rows[0].result

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for row in self.rows for note in row.result.notes))

    @property
    def title(self) -> str:
        result = self.result
        parts: list[Any] = [
            f"{result.protocol} v{result.protocol_version}",
            result.standing.upper(),
            not result.scored_outside and (result.backbone or "no backbone"),
            result.budget and f"{result.budget} budget",
            result.trained_on and f"trained on {result.trained_on}",
            *(
                f"{name.removesuffix('_digest').removesuffix('_sha256').replace('_', ' ')} "
                + str(value).lower()[:10]
                for name, value in self.distinctions.items()
            ),
        ]
        return " · ".join(filter(None, parts))


def rankings_of(entries: Iterable[Entry]) -> list[Ranking]:
    rankings = []
    for key, ranked in _grouped(entries, lambda entry: entry.spec.conditions).items():
        rows = []
        for name, named in _grouped(ranked, lambda entry: entry.name).items():
            # `submit` refuses two variants under one name, but two pull requests can bring them.
            variants = _grouped(named, lambda entry: entry.spec.variant)
            for variant, seeds in variants.items():
                rows.append(Row(f"{name} [{variant[:6]}]" if len(variants) > 1 else name, seeds))
        rows.sort(key=lambda row: (-row.accuracy, row.name))
        _set_rank_ranges(rows)
        rankings.append(Ranking(key, rows))
    for alike in _grouped(rankings, lambda ranking: ranking.title).values():
        conditions = [each.rows[0].entries[0].spec.marked(RANKING) for each in alike]
        for ranking, own in zip(alike, conditions, strict=True):
            ranking.distinctions = {
                name: value
                for name, value in own.items()
                if any(other.get(name) != value for other in conditions)
            }
    return sorted(
        rankings,
        key=lambda each: (
            each.result.synthetic,
            not each.result.official_lists,
            each.result.protocol,
            each.key,
        ),
    )


def _grouped[T](items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    return {name: list(group) for name, group in groupby(sorted(items, key=key), key)}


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
        seeds = better.seed_accuracies, worse.seed_accuracies
        return clusters.mean_difference(gain, *seeds).p_value or 0

    for row in rows:
        row.best_rank, row.worst_rank = 1, len(rows)
    matches = list(combinations(rows, 2))
    for (better, worse), p in zip(matches, holm([p_value(*each) for each in matches]), strict=True):
        better.worst_rank -= p < SIGNIFICANCE
        worse.best_rank += p < SIGNIFICANCE
