"""Tables for `audit` and `compare`."""

from kinbench.errors import examples
from kinbench.report.summary import NONE, THIN, UNITS, interval, percent
from kinbench.report.table import Table
from kinbench.stats.audit import Audit
from kinbench.stats.comparison import Comparison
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
        ["Kin if judged by", "As listed", "Controlled view"],
        notes=[f"{UNITS} A sound list gives 50."],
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
    for name, view in comparison.views.items():
        rows = [
            [
                label + "†" * each.too_few_families,
                interval(each.accuracy),
                interval(each.auc),
                each.verdict or NONE,
            ]
            for label, each in [("All", view), *view.by_group.items(), *view.by_relation.items()]
        ]
        title = (
            f"{comparison.first} less {comparison.second} · {name} view · "
            f"{comparison.standing.upper()}"
        )
        tables.append(Table(title, ["", "Accuracy", "AUC", "More accurate"], rows))
    tables[-1].notes = [
        (
            "Points, with paired 95% intervals over families. Rows are not corrected for one "
            "another, and seeds vary too."
        ),
        THIN,
    ]
    return tables
