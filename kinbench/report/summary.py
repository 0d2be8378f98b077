"""The few figures of a result that matter most, as tables."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev

from kinbench.data.controlled import FAMILY_CAP
from kinbench.data.protocol_file import PublishedTable
from kinbench.errors import examples
from kinbench.report.table import NONE, Table
from kinbench.report.terms import VIEW_LABELS, terms
from kinbench.report.verdicts import verdict_of
from kinbench.result import VIEWS, Cell, Estimate, Result, Retrieval, Search, View, Views
from kinbench.stats.clusters import ENOUGH_FAMILIES
from kinbench.stats.controls import TITLES
from kinbench.stats.retrieval import RANKS

UNITS = "Percentages, with 95% intervals over families."
THIN = f"† Fewer than {ENOUGH_FAMILIES} effective families: descriptive only."
UNTRAINED = (
    "‡ Training did not improve on the untrained model in at least one seed or fold, "
    "and there the untrained model was selected."
)
VALIDATION_ONLY = (
    "These are the validation pairs, which also fix the threshold, so the figures are optimistic."
)
SEARCH = (
    "A controlled search keeps to the probe's own group. As listed, nearly every pair is "
    "non-kin, so accuracy says little there."
)


def percent(value: float | None, digits: int = 1) -> str:
    return NONE if value is None else f"{100 * value:.{digits}f}"


def interval(estimate: Estimate | None) -> str:
    if estimate is None or estimate.low is None:
        return percent(estimate.value if estimate else None)
    return f"{percent(estimate.value)} ({percent(estimate.low)} to {percent(estimate.high)})"


def marked(text: str, cell: Cell | Search | None) -> str:
    return text + "†" * bool(cell and cell.too_few_families)


def untrained_mark(results: Sequence[Result]) -> str:
    return "‡" * any(each.training and each.training.untrained_models for each in results)


def conditions_of(result: Result) -> list[str]:
    parts = [
        result.standing.upper(),
        result.backbone,
        result.budget and f"{result.budget} budget",
        result.trained_on and f"trained on {result.trained_on}",
    ]
    return [part for part in parts if part]


def heading(result: Result) -> str:
    parts = [f"{result.method} on {result.protocol}", *conditions_of(result)]
    parts += [] if result.seed is None else [f"seed {result.seed}"]
    parts += [f"by {' × '.join(result.grouped_by)}"] * bool(result.grouped_by)
    return " · ".join(parts)


def strongest_control(view: View) -> str:
    found = view.strongest_control
    return f"{TITLES.get(found[0], found[0])}: {interval(found[1])}" if found else NONE


def floor_note(controlled: View) -> str:
    if not (found := controlled.strongest_control):
        return ""
    return (
        f"The floor is {interval(found[1])}: the controlled accuracy of the strongest control, "
        f"{TITLES.get(found[0], found[0])}, which cannot see kinship."
    )


def seeds_note(methods: Mapping[str, Sequence[Result]]) -> str:
    alone = [name for name, runs in methods.items() if len(runs) == 1 and runs[0].may_vary_by_seed]
    note = f"With one seed, the spread over seeds is unknown and left out: {examples(alone)}."
    return note * bool(alone)


def search_figures(found: Retrieval) -> dict[str, str]:
    return {
        "mAP": marked(interval(found.map), found),
        **{f"  {name}": marked(interval(each.map), each) for name, each in found.by_group.items()},
        "  control: same group": percent(found.same_group_map),
        **{f"Rank {k}": interval(getattr(found, f"rank_{k}")) for k in RANKS},
    }


def result_table(result: Result) -> Table:
    table = views_table(heading(result), result.views)
    table.notes += caveats(result)
    return table


def views_table(title: str, both: Views, units: str = UNITS) -> Table:
    views = [both[name] for name in VIEWS]
    table = Table(title, ["", *VIEW_LABELS.values()], notes=[units])

    def add(label: str, figure: Callable[[View], str]) -> None:
        table.rows.append([label, *map(figure, views)])

    def add_cells(field: str) -> None:
        for name in getattr(views[0], field):
            cells = [getattr(view, field).get(name) for view in views]
            size = f" ({cells[0].families} families)" if field == "by_group" else ""
            figures = (marked(interval(cell.accuracy), cell) if cell else NONE for cell in cells)
            table.rows.append([f"Accuracy, {name}{size}", *figures])

    if views[0].retrieval:
        columns = [search_figures(view.retrieval) if view.retrieval else {} for view in views]
        table.rows += [
            [label, *(each.get(label, NONE) for each in columns)] for label in columns[0]
        ]
        table.notes.append(SEARCH)
    add("Accuracy", lambda view: marked(interval(view.accuracy), view))
    add("Strongest control", strongest_control)
    add("AUC", lambda view: interval(view.auc))
    add_cells("by_subset")
    add_cells("by_group")
    if len(views[0].by_group) > 1:
        add("Std across groups", lambda view: percent(view.group_std.value))
        add("  noise floor (95% limit)", _floor)
        add("Fairness gap (FMR or FNMR)", lambda view: interval(verdict_of(view).gap))
        add("Fairness verdict", lambda view: verdict_of(view).word)
        if sentence := verdict_of(both[both.main]).sentence:
            table.notes.append(f"{VIEW_LABELS[both.main]}. {sentence}")
    if any(view.equalized_odds for view in views):
        before = (view.fairness.equalized_odds_difference.value for view in views)
        fitted = [view.equalized_odds for view in views]
        after = (each.equalized_odds_difference.value if each else None for each in fitted)
        changes = (interval(each.accuracy_change) if each else NONE for each in fitted)
        table.rows.append(["Equalized-odds difference", *map(percent, before)])
        table.rows.append(["  with group thresholds", *map(percent, after)])
        table.rows.append(["  change in accuracy", *changes])
        table.notes.append("Group thresholds USE RACE (the group label) AT TEST TIME.")
    add_cells("by_relation")
    add("Pairs", lambda view: f"{view.pairs:,}")
    table.notes += [THIN] * any("†" in cell for row in table.rows for cell in row)
    table.terms = terms("Controlled", "As listed")
    return table


def _floor(view: View) -> str:
    floor = view.noise_floor
    if floor.exceeded is None:
        return NONE
    return f"{percent(floor.expected)} ({percent(floor.limit)})"


def caveats(result: Result) -> list[str]:
    notes = list(result.notes)
    if result.validation_only:
        notes.append(VALIDATION_ONLY)
    if result.training and (count := result.training.untrained_models):
        which = "" if result.untrained_won else f" for {count} of its folds or members"
        notes.append(f"The UNTRAINED model was selected{which}: training did not improve on it.")
    if result.synthetic:
        notes.append("These faces are drawn. The figures say nothing about real faces.")
    if result.views.controlled.construction == "matched":
        notes.append(
            "The controlled view is a matched subset of the listed pairs, since no new pair "
            "could be scored."
        )
    if alone := result.views.controlled.left_out.get("no_partner"):
        notes.append(
            f"The controlled view leaves out {alone:,} kin pairs that have no non-kin partner "
            "of their relation, group and dataset."
        )
    if surplus := result.views.controlled.left_out.get("large_family"):
        notes.append(
            f"The controlled view keeps up to {FAMILY_CAP} kin pairs of a family, so that large "
            f"families do not decide the figures. That leaves out {surplus:,}."
        )
    if missed := result.faces.get("not_detected"):
        notes.append(
            f"No face was detected in {missed:,} of {sum(result.faces.values()):,} images; they "
            "were only resized."
        )
    if result.dropped_pairs:
        notes.append(f"{result.dropped_pairs:,} listed pairs were dropped for missing images.")
    return notes


def overview_table(results: Sequence[Result]) -> Table:
    """One row for each result, and the spread over seeds apart from the intervals."""
    first = results[0]
    backbones = dict.fromkeys(result.backbone or "no backbone" for result in results)
    title = " · ".join([first.protocol, first.standing.upper(), *backbones])
    table = Table(
        title,
        ["Method", "Seed", "As listed", "Controlled", "AUC", "Std", "Gap", "Fairness"],
        notes=[
            f"{UNITS} The last four columns are the controlled view's. Std is of the groups' "
            "accuracies, and Gap is the larger of their gaps in FMR and in FNMR."
        ],
        terms=terms("Controlled", "As listed"),
    )
    by_method: dict[str, list[float]] = {}
    for result in results:
        published, controlled = result.views.published, result.views.controlled
        figures = (
            interval(published.accuracy),
            interval(controlled.accuracy),
            percent(controlled.auc.value),
            percent(controlled.group_std.value),
            percent(verdict_of(controlled).gap.value),
            verdict_of(controlled).word,
        )
        table.rows.append([result.method, f"{result.seed}{untrained_mark([result])}", *figures])
        if controlled.accuracy.value is not None:
            by_method.setdefault(result.method, []).append(controlled.accuracy.value)
    table.rows.append(
        [
            "Strongest control",
            "",
            *(strongest_control(first.views[view]) for view in VIEWS),
            *[""] * 4,
        ]
    )
    table.notes += [UNTRAINED] * bool(untrained_mark(results))
    table.notes += [VALIDATION_ONLY] * first.validation_only
    if first.views.published.retrieval:
        table.columns += ["As listed mAP", "Controlled mAP"]
        for row, run in zip(table.rows, [*results, None], strict=True):
            found = [(run or first).views[view].retrieval for view in VIEWS]
            row += [
                percent(each.map.value if run else each.same_group_map) if each else NONE
                for each in found
            ]
    table.notes += [
        f"{method}: controlled accuracy {percent(fmean(values))}, std "
        f"{percent(stdev(values), 2)} over {len(values)} seeds."
        for method, values in by_method.items()
        if len(values) > 1
    ]
    table.notes += caveats(first)
    return table


def published_table(published: PublishedTable, method: str | None = None) -> Table:
    """A paper's table, or only its rows for one method."""
    rows = [
        [
            row.name,
            *(
                f"{row.figures[column]:g}" if column in row.figures else NONE
                for column in published.columns
            ),
        ]
        for row in published.rows
        if method in (None, row.method)
    ]
    notes = [f"Source: {published.source}. {published.caveat}"]
    return Table(
        f"FROM PAPERS, not measured here · {published.title}",
        ["Method", *published.columns],
        rows,
        notes,
    )
