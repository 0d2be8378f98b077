"""Groups entries into rankings, pools seeds, and tells which rows can be told apart."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from kinbench.errors import KinbenchError, unknown_name
from kinbench.leaderboard.entry import Entry, errors_by_pair, pairs_from
from kinbench.result import VIEWS, Result, View, Views
from kinbench.runs.spec import RANKING
from kinbench.stats.cells import clusters_of
from kinbench.stats.clusters import ENOUGH_FAMILIES
from kinbench.stats.roc import sample_std
from kinbench.stats.seeds import pooled_view
from kinbench.stats.uncertainty import SIGNIFICANCE, Uncertainty, holm

_FIRST_PROTOCOLS = ("kinrace", "kinrace-cv", "fiw", "fiw-cv")


class Row:
    """One method, with each figure averaged over its seeds."""

    def __init__(self, name: str, entries: list[Entry]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.result.seed or 0)
        self.name, self.results = name, [entry.result for entry in self.entries]
        self.result, self.spec = self.results[0], self.entries[0].spec
        if len({result.seed for result in self.results}) < len(entries):
            raise KinbenchError(f"'{self.name}' has two entries with one seed. Remove one.")
        self.views = Views(
            **{view: pooled_view([each.views[view] for each in self.results]) for view in VIEWS}
        )
        # Both stay zero where there are too few families to rank by.
        self.best_rank = self.worst_rank = 0
        # The names of the rows that are less accurate by more than chance.
        self.ahead_of: set[str] = set()

    @property
    def view(self) -> View:
        return self.views[self.views.main]

    @property
    def accuracy(self) -> float:
        return self.view.accuracy.value or 0

    @property
    def seed_accuracies(self) -> list[float]:
        return [each.views[self.views.main].accuracy.value or 0 for each in self.results]

    @property
    def seed_std(self) -> float | None:
        return sample_std(self.seed_accuracies)

    def is_named(self, name: str) -> bool:
        """A method's name also covers its rows with other settings, as in 'teamcnu (lr=0.01)'."""
        return self.name == name or self.name.startswith((f"{name} (", f"{name} ["))


@dataclass
class Ranking:
    """Rows whose runs have the same conditions, best first."""

    key: str
    rows: list[Row]
    # The conditions that its title would not show, where another ranking has the same title.
    distinctions: dict[str, object] = field(default_factory=dict)
    # How many rows `--method` left out.
    left_out: int = 0

    @property
    def result(self) -> Result:
        return self.rows[0].result

    @property
    def views(self) -> Views:
        """The first row's. Counts, thin groups and controls are the same in every row."""
        return self.rows[0].views

    @property
    def view(self) -> View:
        return self.rows[0].view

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
            *(f"{name} {str(value).lower()[:10]}" for name, value in self.distinctions.items()),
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
        conditions = [each.rows[0].spec.marked(RANKING) for each in alike]
        for ranking, own in zip(alike, conditions, strict=True):
            ranking.distinctions = {
                name.removesuffix("_digest").removesuffix("_sha256").replace("_", " "): value
                for name, value in own.items()
                if any(other.get(name) != value for other in conditions)
            }
    return sorted(rankings, key=_order)


def _order(ranking: Ranking) -> tuple[object, ...]:
    """The site opens on the first ranking, and a protocol's page on the first of its own."""
    result = ranking.result
    place = (*_FIRST_PROTOCOLS, result.protocol).index(result.protocol)
    return (
        *(result.synthetic, place, result.protocol, result.scored_outside),
        *(-(result.protocol_version or 0), -len(ranking.rows), not result.official_lists),
        ranking.key,
    )


def of_protocols(entries: list[Entry], names: Sequence[str]) -> list[Entry]:
    """With no names, all of them."""
    known = {entry.result.protocol for entry in entries}
    for name in names:
        if name not in known:
            raise unknown_name("protocol on this leaderboard", name, known)
    return [entry for entry in entries if entry.result.protocol in (names or known)]


def of_methods(rankings: list[Ranking], names: Sequence[str]) -> list[Ranking]:
    """Rows keep their ranks: leaving out a rival must not make a method first."""
    rows = [row for ranking in rankings for row in ranking.rows]
    for name in names:
        if not any(row.is_named(name) for row in rows):
            raise unknown_name("method in these rankings", name, {row.name for row in rows})
    kept = []
    for ranking in rankings:
        if rows := [row for row in ranking.rows if not names or any(map(row.is_named, names))]:
            kept.append(replace(ranking, rows=rows, left_out=len(ranking.rows) - len(rows)))
    return kept


def _grouped[T](items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return dict(sorted(groups.items()))


def _mean_errors(row: Row, first: Row, cells: np.ndarray) -> np.ndarray:
    """For each cell of the counts, over the row's seeds. `cells` are those of the first row."""
    errors = []
    for entry in row.entries:
        own, wrong = entry.cells_and_errors()
        if not np.array_equal(own, cells) or _names_in(entry.result) != _names_in(first.result):
            raise KinbenchError(
                f"{entry.folder} and {first.entries[0].folder} claim the same lists, and count "
                "different pairs. Run `kinbench verify`."
            )
        errors.append(wrong)
    return np.mean(errors, axis=0)


def _names_in(result: Result) -> list[object]:
    views = (result.views[name] for name in VIEWS)
    return [(each.pairs, *each.by_group, *each.by_relation, *each.by_subset) for each in views]


def _set_rank_ranges(rows: list[Row]) -> None:
    first = rows[0].entries[0]
    counts, (cells, _) = first.counts(), first.cells_and_errors()
    controlled = counts["view"].eq("controlled").to_numpy()
    errors = [_mean_errors(row, rows[0], cells)[controlled] for row in rows]
    clusters = clusters_of(pairs_from(counts, "controlled"))
    if clusters.effective_families < ENOUGH_FAMILIES:
        return

    # This is `Clusters.mean_difference` for every two rows at once.
    sizes = counts["pairs"].to_numpy()[controlled]
    influences = [clusters.influence_on_mean(errors_by_pair(sizes, each)) for each in errors]
    # On products this small, threads cost more than they give.
    with threadpool_limits(1):
        variances = clusters.variances_of_differences(influences)
    rates = [each.sum() / sizes.sum() for each in errors]
    over_seeds = [Uncertainty.of_mean(row.seed_accuracies) for row in rows]

    def p_value(one: int, other: int) -> float:
        over_families = Uncertainty(float(variances[one, other]), clusters.degrees_of_freedom)
        return (over_families + over_seeds[one] + over_seeds[other]).p_value(
            rates[one] - rates[other]
        )

    for row in rows:
        row.best_rank, row.worst_rank = 1, len(rows)
    p_values = holm([p_value(*each) for each in combinations(range(len(rows)), 2)])
    for (better, worse), p in zip(combinations(rows, 2), p_values, strict=True):
        if p < SIGNIFICANCE:
            better.ahead_of.add(worse.name)
            better.worst_rank -= 1
            worse.best_rank += 1
