"""Tables for `audit` and `compare`."""

from kinbench.errors import examples
from kinbench.report.summary import THIN, UNITS, interval, percent
from kinbench.report.table import NONE, Table
from kinbench.report.terms import VIEW_LABELS
from kinbench.stats.audit import Audit
from kinbench.stats.comparison import Compared, Comparison, TwoMethods
from kinbench.stats.controls import TITLES

_COUNTS = {
    "Pairs": "pairs",
    "Kin pairs": "kin_pairs",
    "Faces": "faces",
    "Families": "families",
    "Repeated pairs": "duplicate_pairs",
    "Pairs labelled both ways": "contradictory_pairs",
    "Kin pairs from one photograph": "same_photo_kin_pairs",
    "Non-kin pairs within a family": "same_family_non_kin_pairs",
    "Non-kin pairs of people listed as kin": "related_non_kin_pairs",
    "Non-kin pairs across groups": "cross_group_non_kin_pairs",
}


def audit_tables(audit: Audit) -> list[Table]:
    subject = audit.subject + (f" · {audit.standing.upper()}" if audit.standing else "")
    controls = Table(
        f"Controls on {subject}",
        ["Kin if judged by", "As listed", "Controlled"],
        notes=[f"{UNITS} A sound list gives 50.", *audit.notes],
    )
    for name, control in audit.controls.items():
        pair = (control.accuracy, audit.controlled_controls[name].accuracy)
        figures = (each.reason if each.value is None else interval(each) for each in pair)
        controls.rows.append([TITLES[name], *(each or NONE for each in figures)])

    lists = Table("Lists", ["", *audit.lists])
    lists.rows = [
        [title, *(f"{getattr(each, key):,}" for each in audit.lists.values())]
        for title, key in _COUNTS.items()
    ]
    leaks = ("YES" if each.row_order.leaks else "no" for each in audit.lists.values())
    lists.rows.append(["Row order gives away labels", *leaks])
    lists.notes = [
        f"{name}: see lines {examples(each.contradictory_lines, 10)} for pairs labelled both ways."
        for name, each in audit.lists.items()
        if each.contradictory_lines
    ]
    lists.notes += [
        f"LEAK: {' and '.join(each.between)} share {each.families:,} families and "
        f"{each.faces:,} faces, such as {examples(each.examples)}."
        for each in audit.overlaps
    ] or ["No family or face is shared between lists that must be apart."] * (len(audit.lists) > 1)

    name, last = list(audit.lists.items())[-1]
    rows = [
        [
            group + "†" * size.too_few_families,
            f"{size.pairs:,}",
            str(size.families),
            f"{size.effective_families:.1f}",
            percent(size.largest_family_share),
        ]
        for group, size in last.groups.items()
    ]
    groups = Table(
        f"Groups in {name}",
        ["", "Pairs", "Families", "Effective", "Largest family, % of kin"],
        rows,
        [THIN],
    )
    return [controls, lists, *([groups] if rows else [])]


def comparison_tables(comparison: Comparison) -> list[Table]:
    tables = []
    for view in comparison.views:
        mark = f"{VIEW_LABELS[view].lower()} · {comparison.standing.upper()}"
        tables.append(_methods_table(comparison.methods, view, mark))
        if len(comparison.pairs) == 1:
            tables.append(_breakdown(comparison, view, mark))
        tables.append(_pairs_table(comparison.pairs, view, mark))
    tables[-1].notes += [
        "Differences are in points, with paired 95% intervals over families and seeds. The gaps "
        "are between the groups that have enough families. A tie is no evidence of equality.",
        *comparison.notes,
    ]
    return tables


def _methods_table(methods: list[Compared], view: str, mark: str) -> Table:
    table = Table(f"Methods · {mark}", ["Method", "Seeds", "Accuracy", "Fairness gap", "Fairness"])
    for method in methods:
        own = method.views[view]
        figures = interval(own.accuracy), interval(own.fairness_gap), own.verdict or NONE
        table.rows.append([method.name, str(method.seeds), *figures])
        table.notes += [f"{method.name}. {own.explanation}"] * bool(own.explanation)
    return table


def _breakdown(two: TwoMethods, view: str, mark: str) -> Table:
    found = two.views[view]
    rows = [
        [
            label + "†" * each.too_few_families,
            interval(each.accuracy),
            _p(each.accuracy.p_value),
            *map(interval, (each.fmr, each.fnmr, each.auc)),
            each.verdict or NONE,
        ]
        for label, each in [("All", found), *found.by_group.items(), *found.by_relation.items()]
    ]
    return Table(
        f"{two.first} less {two.second} · {mark}",
        ["", "Accuracy", "p", "FMR", "FNMR", "AUC", "More accurate"],
        rows,
        [f"Rows are not corrected for one another. {THIN}"],
    )


def _pairs_table(pairs: list[TwoMethods], view: str, mark: str) -> Table:
    gaps = ["FMR gap", "FNMR gap", "Fairness gap"]
    columns = ["", "Accuracy", "p", "More accurate", *gaps, "p", "Fairer"]
    table = Table(f"Differences · {mark}", columns)
    for two in pairs:
        found = two.views[view]
        table.rows.append(
            [
                f"{two.first} less {two.second}",
                interval(found.accuracy),
                _p(found.adjusted_p_values["accuracy"]),
                found.verdict or NONE,
                *map(interval, (found.fmr_gap, found.fnmr_gap, found.fairness_gap)),
                _p(found.adjusted_p_values["fairness_gap"]),
                found.fairer or NONE,
            ]
        )
    table.notes = ["Each p has Holm's correction for the other rows."] * (len(pairs) > 1)
    return table


def _p(value: float | None) -> str:
    return NONE if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"
