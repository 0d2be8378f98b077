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
    UNTRAINED,
    floor_note,
    interval,
    marked,
    percent,
    published_table,
    seeds_note,
    untrained_mark,
)
from kinbench.report.table import Table
from kinbench.result import VIEWS, Result
from kinbench.runs.dataset import load_protocol
from kinbench.stats.controls import TITLES
from kinbench.stats.fairness import judged
from kinbench.stats.retrieval import RANKS

_FEWEST_VARIANTS = 3


def rank_of(row: Row) -> str:
    if not row.best_rank:
        return NONE
    return str(row.best_rank) + (f"–{row.worst_rank}" if row.worst_rank > row.best_rank else "")


def ranking_table(ranking: Ranking) -> Table:
    columns = ["Rank", "Method", "Controlled", "Published", "AUC", "Seeds", "Seed std"]
    table = Table(ranking.title, [*columns, "Fairness gap", "Fairness", "Trials"], labels=2)
    for row in ranking.rows:
        controlled, published = row.views["controlled"], row.views["published"]
        table.rows.append(
            [
                rank_of(row),
                row.name,
                interval(controlled.accuracy)
                + untrained_mark([each.result for each in row.entries]),
                interval(published.accuracy),
                percent(controlled.auc.value),
                str(len(row.entries)),
                percent(row.seed_std, 2),
                interval(controlled.fairness.gap),
                controlled.fairness.verdict or NONE,
                str(row.result.trials or NONE),
            ]
        )
    for name, accuracies in controls_in(ranking).items():
        table.rows.append(
            [NONE, f"control: {TITLES.get(name, name)}", *map(percent, accuracies), *[NONE] * 6]
        )
    groups = list(judged(ranking.result.views.controlled.by_group))
    notes = [
        floor_note(ranking.result.views.controlled),
        "Accuracy in the controlled view and on the lists as published. Percentages, with 95% "
        "intervals over families and seeds. A rank is the range that paired tests with Holm's "
        "correction leave open. "
        + (
            f"The fairness gap is the larger of the FMR and FNMR gaps among {', '.join(groups)}."
            if len(groups) > 1
            else "Fewer than two groups have enough families for a fairness verdict."
        ),
        seeds_note({row.name: [each.result for each in row.entries] for row in ranking.rows}),
        "Trials are the settings that were tried on validation pairs, where the entry says.",
        untrained_mark([each.result for row in ranking.rows for each in row.entries]) and UNTRAINED,
        *ranking.notes,
    ]
    table.notes = list(dict.fromkeys(filter(None, notes)))
    return table


def controls_in(ranking: Ranking) -> dict[str, tuple[float | None, float | None]]:
    """Controlled and published accuracy, strongest first. Controls do not depend on the method."""
    views = ranking.result.views
    found = {
        name: (control.accuracy.value, views.published.controls[name].accuracy.value)
        for name, control in views.controlled.controls.items()
        if control.accuracy.value is not None and name in views.published.controls
    }
    return dict(sorted(found.items(), key=lambda control: -(control[1][0] or 0)))


def paper_shaped_tables(ranking: Ranking) -> list[Table]:
    tables = [*_searches(ranking), *_errors_by_group(ranking)] + [
        table
        for field in ("by_subset", "by_group", "by_relation")
        for view in reversed(VIEWS)
        if (table := _breakdown(ranking, field, view))
    ]
    tables += [*_angles(ranking), *_ablations(ranking)]
    for table in tables:
        table.title += f" · {ranking.title}"
        table.notes += ranking.notes
    return tables


def _errors_by_group(ranking: Ranking) -> Iterator[Table]:
    groups = ranking.result.views.controlled.by_group
    if len(groups) < 2:
        return
    cells = [(rate, name) for rate in ("fmr", "fnmr") for name in groups]
    columns = [marked(f"{name} {rate.upper()}", groups[name]) for rate, name in cells]
    table = Table("Errors by group, controlled view", ["Method", *columns, "Fairness"])
    for row in ranking.rows:
        view = row.views["controlled"]
        rates = (percent(getattr(view.by_group[name], rate).value) for rate, name in cells)
        table.rows.append([row.name, *rates, view.fairness.verdict or NONE])
    table.notes = ["FMR is the share of non-kin pairs accepted, and FNMR of kin pairs rejected."]
    table.notes += [THIN] * any(cell.too_few_families for cell in groups.values())
    yield table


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
    found = row.views[view].retrieval
    return getattr(found.by_group[group] if group else found, figure).value if found else None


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
    angles = max((row.result.angles for row in ranking.rows), key=len)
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
        shared["notes"] = " ".join(result.notes)
        for row in ranking.rows:
            record = shared | {"kind": "method", "method": row.name, "seeds": len(row.entries)}
            record |= {
                "backbone": row.result.backbone,
                "notes": " ".join(row.result.notes),
                "best_rank": row.best_rank or None,
                "worst_rank": row.worst_rank or None,
                "seed_std": row.seed_std,
                "trials": row.result.trials,
                "untrained_seeds": sum(each.result.untrained_won for each in row.entries),
            }
            for name, view in reversed(row.views.items()):
                figures: dict[str, object] = {
                    "accuracy": view.accuracy.value,
                    "low": view.accuracy.low,
                    "high": view.accuracy.high,
                }
                figures |= {
                    "group_std": view.group_std.value,
                    "noise_floor": view.noise_floor.expected,
                    "fairness_gap": view.fairness.gap and view.fairness.gap.value,
                    "verdict": view.fairness.verdict,
                }
                for group, cell in view.by_group.items():
                    figures |= {f"fmr_{group}": cell.fmr.value, f"fnmr_{group}": cell.fnmr.value}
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
