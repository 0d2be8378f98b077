"""The leaderboard's tables: the ranking, and the shapes that the papers print."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

from kinbench import registry
from kinbench.errors import KinbenchError
from kinbench.leaderboard.ranking import Ranking, Row
from kinbench.report.summary import (
    NONE,
    SEARCH,
    THIN,
    UNITS,
    interval,
    marked,
    percent,
    published_table,
)
from kinbench.report.table import Table
from kinbench.result import VIEWS, Result
from kinbench.runs.dataset import load_protocol
from kinbench.stats.controls import TITLES
from kinbench.stats.fairness import verdict_of
from kinbench.stats.retrieval import RANKS

_FEWEST_VARIANTS = 3


def rank_of(row: Row) -> str:
    if not row.best_rank:
        return NONE
    return str(row.best_rank) + (f"–{row.worst_rank}" if row.worst_rank > row.best_rank else "")


def ranking_table(ranking: Ranking) -> Table:
    columns = ["Rank", "Method", "Controlled", "Published", "AUC", "Seeds", "Seed std", "Fairness"]
    table = Table(ranking.title, columns, labels=2)
    for row in ranking.rows:
        controlled, published = row.views["controlled"], row.views["published"]
        auc = row.mean(lambda result: result.views.controlled.auc.value)
        figures = [interval(controlled.accuracy), interval(published.accuracy), percent(auc)]
        table.rows.append(
            [
                rank_of(row),
                row.name,
                *figures,
                str(len(row.entries)),
                percent(row.seed_std, 2),
                verdict_of(controlled.by_group) or NONE,
            ]
        )
    for name, accuracies in controls_in(ranking).items():
        table.rows.append(
            [NONE, f"control: {TITLES.get(name, name)}", *map(percent, accuracies), *[NONE] * 4]
        )
    judged = ranking.rows[0].views["controlled"].fairness.verdict_floor.groups
    table.notes = [
        f"Accuracy in the controlled view and on the lists as published. {UNITS} A rank is "
        "the range that "
        "paired tests with Holm's correction leave open. Controls cannot see kinship, and "
        "should score 50. "
        + (
            f"The fairness verdict is on FMR and FNMR, and covers {', '.join(judged)}."
            if len(judged) > 1
            else "Fewer than two groups have enough families for a fairness verdict."
        )
    ]
    return table


def controls_in(ranking: Ranking) -> dict[str, tuple[float | None, float | None]]:
    """Controlled and published accuracy. Controls do not depend on the method."""
    views = ranking.result.views
    return {
        name: (control.accuracy.value, views.published.controls[name].accuracy.value)
        for name, control in views.controlled.controls.items()
        if control.accuracy.value is not None and name in views.published.controls
    }


def paper_shaped_tables(ranking: Ranking) -> list[Table]:
    tables = [*_searches(ranking)] + [
        table
        for field in ("by_subset", "by_group", "by_relation")
        for view in reversed(VIEWS)
        if (table := _breakdown(ranking, field, view))
    ]
    tables += [*_angles(ranking), *_ablations(ranking)]
    for table in tables:
        table.title += f" · {ranking.title}"
    return tables


def _breakdown(ranking: Ranking, field: str, view: str) -> Table | None:
    cells = getattr(ranking.rows[0].views[view], field)
    if len(cells) < 2:
        return None
    spread = ["Std", "Noise floor"] if field == "by_group" else []
    columns = ["Method", *(marked(name, cell) for name, cell in cells.items()), "Avg", *spread]
    table = Table(f"Accuracy by {field.removeprefix('by_')}, {view} view", columns)
    for row in ranking.rows:
        shown = row.views[view]
        values = [getattr(shown, field)[name].accuracy.value for name in cells] + [
            shown.accuracy.value
        ]
        values += [shown.group_std.value, shown.noise_floor.expected] if spread else []
        table.rows.append([row.name, *map(percent, values)])
    table.notes = [
        "Avg pools the pairs."
        + " The noise floor is the Std expected of a perfectly fair method." * bool(spread)
    ]
    table.notes += [THIN] * any(cell.too_few_families for cell in cells.values())
    return table


def _search(row: Row, view: str, figure: str, group: str | None = None) -> float | None:
    def of(result: Result) -> float | None:
        found = result.views[view].retrieval
        return getattr(found.by_group[group] if group else found, figure).value if found else None

    return row.mean(of)


def _searches(ranking: Ranking) -> Iterator[Table]:
    for view in reversed(VIEWS):
        if found := ranking.result.views[view].retrieval:
            columns: dict[str, tuple[str, str | None]] = {
                "mAP": ("map", None),
                **{f"Rank {k}": (f"rank_{k}", None) for k in RANKS},
                **{
                    marked(f"{name} mAP", each): ("map", name)
                    for name, each in found.by_group.items()
                },
            }
            rows = [
                [row.name, *(percent(_search(row, view, *each)) for each in columns.values())]
                for row in ranking.rows
            ]
            rows.append(
                ["control: same group", percent(found.same_group_map), *[NONE] * (len(columns) - 1)]
            )
            yield Table(f"Retrieval, {view} view", ["Method", *columns], rows, [SEARCH, THIN])


def _angle(kind: str, group: str | None, result: Result) -> float | None:
    if group is None:
        return getattr(result.angle_std, kind)
    return getattr(result.angles[group], kind).value if group in result.angles else None


def _angles(ranking: Ranking) -> Iterator[Table]:
    angles = ranking.result.angles
    if len(angles) < 2:
        return
    table = Table("Angles in degrees", ["Method", "Angle", *angles, "Std"], labels=2)
    for row in ranking.rows:
        for kind in ("intra", "inter"):
            values = [row.mean(partial(_angle, kind, group)) for group in (*angles, None)]
            table.rows.append(
                [row.name, kind, *(NONE if value is None else f"{value:.1f}" for value in values)]
            )
    table.notes = [f"{name}: {each.note}." for name, each in angles.items() if each.note]
    yield table


def _ablations(ranking: Ranking) -> Iterator[Table]:
    """For each paper with several variants here, a table of the settings that tell them apart."""

    def paper(row: Row) -> str:
        return row.result.about.paper if row.result.about else "none"

    for source, group in groupby(sorted(ranking.rows, key=paper), key=paper):
        rows = list(group)
        configs = [row.result.provenance.config for row in rows]
        keys = [
            key
            for key in configs[0]
            if all(key in each for each in configs)
            and len({str(each[key]) for each in configs}) > 1
        ]
        if source == "none" or len(rows) < _FEWEST_VARIANTS or not keys:
            continue
        figures = ["Published Avg", "Published Std", "Controlled Avg", "Controlled Std"]
        table = Table(
            "Ablation",
            ["Method", *keys, *figures],
            notes=[f"Variants of {source}, as measured here."],
            labels=1 + len(keys),
        )
        for row, config in zip(rows, configs, strict=True):
            values = [
                estimate.value
                for view in VIEWS
                for estimate in (row.views[view].accuracy, row.views[view].group_std)
            ]
            table.rows.append(
                [row.name, *(str(config[key]) for key in keys), *map(percent, values)]
            )
        table.rows.sort(key=lambda cells: (cells[1 : 1 + len(keys)], cells[0]))
        yield table


def tables_from_papers(rankings: list[Ranking]) -> list[Table]:
    tables = []
    # Only an installed protocol is loaded: an entry must not be able to name a file to run.
    installed = {each.name for each in registry.installed("protocol")}
    for name in sorted(installed & {ranking.result.protocol for ranking in rankings}):
        try:
            published = load_protocol(name)[1].spec.published
        except KinbenchError:
            continue
        for table in map(published_table, published):
            table.title += f" · {name}"
            tables.append(table)
    return tables


def flat_rows(rankings: list[Ranking]) -> list[dict[str, object]]:
    """One record for each method and control, with rates as fractions."""
    records: list[dict[str, object]] = []
    for ranking in rankings:
        result = ranking.result
        keys = ("protocol", "protocol_version", "standing", "backbone", "budget", "trained_on")
        shared = {"ranking": f"{result.protocol}-{ranking.key[:6]}"}
        shared |= {key: getattr(result, key) for key in keys}
        for row in ranking.rows:
            record = shared | {"kind": "method", "method": row.name, "seeds": len(row.entries)}
            record |= {
                "best_rank": row.best_rank or None,
                "worst_rank": row.worst_rank or None,
                "seed_std": row.seed_std,
            }
            for name, view in reversed(row.views.items()):
                figures = {
                    "accuracy": view.accuracy.value,
                    "low": view.accuracy.low,
                    "high": view.accuracy.high,
                }
                figures |= {
                    "group_std": view.group_std.value,
                    "noise_floor": view.noise_floor.expected,
                }
                if view.retrieval:
                    figures["map"] = _search(row, name, "map")
                for cells in (view.by_group, view.by_relation, view.by_subset):
                    figures |= {
                        f"accuracy_{part}": cell.accuracy.value for part, cell in cells.items()
                    }
                record |= {f"{name}_{key}": value for key, value in figures.items()}
            records.append(record)
        for name, (controlled, published) in controls_in(ranking).items():
            records.append(
                shared
                | {
                    "kind": "control",
                    "method": name,
                    "controlled_accuracy": controlled,
                    "published_accuracy": published,
                }
            )
    return records
