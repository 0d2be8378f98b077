"""The longer tables of a result, for its page."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from statistics import fmean

import pandas as pd

from kinbench.data.numbering import Conversion
from kinbench.report.summary import THIN, interval, marked, percent
from kinbench.report.table import NONE, Table
from kinbench.report.terms import VIEW_LABELS, relation_terms, terms
from kinbench.report.verdicts import verdict_of
from kinbench.result import VIEWS, Angles, Estimate, Result, View, Views
from kinbench.stats.controls import TITLES
from kinbench.stats.families import FamilyErrors, families_with_most_errors
from kinbench.stats.views import decided_pairs

ANGLES = ("intra", "inter")
_RATES = {
    "Accuracy": "accuracy",
    "FMR": "fmr",
    "FNMR": "fnmr",
    "AUC": "auc",
    "TAR at 1%": "tar_at_far_1",
    "TAR at 10%": "tar_at_far_10",
}
_GAPS = {
    "Worst group's accuracy": "worst_accuracy",
    "FMR gap": "fmr_gap",
    "FNMR gap": "fnmr_gap",
    "Equalized-odds difference": "equalized_odds_difference",
}
_RATIOS = {
    "Skewed error ratio": "skewed_error_ratio",
    "Inequity rate": "inequity_rate",
    "GARBE": "garbe",
}


def plain(estimate: Estimate, digits: int = 1) -> str:
    return NONE if estimate.value is None else f"{estimate.value:.{digits}f}"


def detail_tables(result: Result) -> list[Table]:
    mark = result.standing.upper()
    return [*view_details(result.views, mark), *angles_table([result], mark)]


def view_details(views: Views, mark: str) -> list[Table]:
    tables = [_rates_table(views[name], f"{VIEW_LABELS[name]} · {mark}") for name in VIEWS[::-1]]
    if len(views.published.by_group) > 1:
        tables.append(_gaps_table(views, mark))
    controls = Table(
        f"Controls, which should score 50 · {mark}",
        ["", *VIEW_LABELS.values()],
        terms=terms("Control", *(TITLES.get(name, name) for name in views.published.controls)),
    )
    for name in views.published.controls:
        scores = (views[view].controls.get(name) for view in VIEWS)
        controls.rows.append(
            [
                TITLES.get(name, name),
                *(percent(each.accuracy.value if each else None) for each in scores),
            ]
        )
    return [*tables, controls]


def _rates_table(view: View, title: str) -> Table:
    cells = [("All", view), *view.by_subset.items(), *view.by_group.items()]
    rows = [
        [
            marked(name, cell),
            str(cell.pairs),
            f"{cell.effective_families:.1f}",
            *(interval(getattr(cell, rate)) for rate in _RATES.values()),
        ]
        for name, cell in [*cells, *view.by_relation.items()]
    ]
    explained = terms("Effective families", *_RATES, "TAR") | relation_terms(view.by_relation)
    return Table(title, ["", "Pairs", "Effective families", *_RATES], rows, [THIN], terms=explained)


def _gaps_table(views: Views, mark: str) -> Table:
    both = [views[name] for name in VIEWS]
    table = Table(f"Across groups · {mark}", ["", *VIEW_LABELS.values()])
    table.rows = [
        ["Fairness gap", *(interval(verdict_of(view).gap) for view in both)],
        ["Verdict", *(verdict_of(view).word for view in both)],
    ]

    def add(title: str, key: str, write: Callable[[Estimate], str]) -> None:
        # Unmarked, a wide gap that one thin group makes would seem to contradict the verdict.
        figures = (
            write(getattr(view.fairness, key)) + "†" * bool(verdict_of(view).not_judged)
            for view in both
        )
        table.rows.append([title, *figures])

    for title, key in _GAPS.items():
        add(title, key, interval)
    for title, key in _RATIOS.items():
        add(title, key, partial(plain, digits=2))
    if any(verdict_of(view).not_judged for view in both):
        table.notes = ["† Includes groups with too few families, which the verdict leaves out."]
    table.terms = terms("Fairness gap", "Verdict", *_GAPS, *_RATIOS)
    return table


def mean_angles(seeds: Sequence[Result], kind: str, groups: Iterable[str]) -> list[str]:
    """One kind of angle for each group, and then its std over the groups."""
    columns = [
        [getattr(each.angles[group], kind).value for each in seeds if group in each.angles]
        for group in groups
    ]
    columns.append([getattr(each.angle_std, kind) for each in seeds])
    known = ([value for value in column if value is not None] for column in columns)
    return [f"{fmean(values):.2f}" if values else NONE for values in known]


def angle_label(group: str, angles: Angles) -> str:
    return group + "†" * bool(angles.note)


def angle_notes(groups: Mapping[str, Angles]) -> list[str]:
    return [f"† {name}: {each.note}." for name, each in groups.items() if each.note]


def angles_table(seeds: Sequence[Result], mark: str) -> list[Table]:
    if not (groups := seeds[0].angles):
        return []
    columns = ["", *(angle_label(*each) for each in groups.items()), "Std"]
    rows = [[kind, *mean_angles(seeds, kind, groups)] for kind in ANGLES]
    title = f"Angles in degrees · {mark}"
    return [Table(title, columns, rows, angle_notes(groups), terms=terms(*ANGLES))]


def family_tables(result: Result, scores: pd.DataFrame, as_text: Conversion) -> list[Table]:
    """They name families, so they go in a run's own report and in no entry."""
    columns = ["Family", "Group", "Pairs", "False matches", "False non-matches"]
    columns += [
        "% of the group's errors",
        "Group's FMR",
        "without it",
        "Group's FNMR",
        "without it",
    ]
    tables = []
    for view in VIEWS:
        decided = decided_pairs(scores, view)
        if families := families_with_most_errors(decided):
            names = as_text(decided.take([each.row for each in families]))["first_family"]
            title = f"Families with most errors, {VIEW_LABELS[view].lower()}"
            title += f" · {result.standing.upper()}"
            rows = [_family_row(*each) for each in zip(names, families, strict=True)]
            note = "A pair counts under its first face's family. Each group's worst is listed."
            tables.append(Table(title, columns, rows, [note], labels=2))
    return tables


def _family_row(name: str, family: FamilyErrors) -> list[str]:
    counts = family.pairs, family.false_matches, family.false_non_matches
    rates = chain(*zip(family.rates, family.rates_without, strict=True))
    shares = map(percent, (family.share_of_group_errors, *rates))
    return [name, family.group or NONE, *(f"{count:,}" for count in counts), *shares]
