"""The longer tables of a result, for its page."""

from itertools import chain

import pandas as pd

from kinbench.data.numbering import Conversion
from kinbench.report.summary import NONE, THIN, interval, marked, percent
from kinbench.report.table import Table
from kinbench.result import VIEWS, Estimate, Result
from kinbench.stats.controls import TITLES
from kinbench.stats.fairness import with_current_verdict
from kinbench.stats.families import FamilyErrors, families_with_most_errors
from kinbench.stats.views import decided_pairs

_RATES = {
    "Accuracy": "accuracy",
    "FMR": "fmr",
    "FNMR": "fnmr",
    "AUC": "auc",
    "TAR at 1%": "tar_at_far_1",
    "TAR at 10%": "tar_at_far_10",
}
_GAPS = {
    "Fairness gap, among groups with enough families": "gap",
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
    views, mark = (
        [with_current_verdict(result.views[name]) for name in VIEWS],
        result.standing.upper(),
    )
    both = ["Published view", "Controlled view"]
    tables = []
    for title, view in zip(both, views, strict=True):
        rows = [
            [
                marked(name, cell),
                f"{cell.pairs:,}",
                f"{cell.effective_families:.1f}",
                *(interval(getattr(cell, rate)) for rate in _RATES.values()),
            ]
            for name, cell in [
                ("All", view),
                *view.by_subset.items(),
                *view.by_group.items(),
                *view.by_relation.items(),
            ]
        ]
        tables.append(
            Table(f"{title} · {mark}", ["", "Pairs", "Effective families", *_RATES], rows, [THIN])
        )
    if len(views[0].by_group) > 1:
        rows = [
            [title, *(interval(getattr(view.fairness, key)) for view in views)]
            for title, key in _GAPS.items()
        ]
        rows += [
            [title, *(plain(getattr(view.fairness, key), 2) for view in views)]
            for title, key in _RATIOS.items()
        ]
        tables.append(Table(f"Across groups · {mark}", ["", *both], rows))
    rows = [
        [TITLES.get(name, name), *(percent(view.controls[name].accuracy.value) for view in views)]
        for name in views[0].controls
    ]
    tables.append(Table(f"Controls, which should score 50 · {mark}", ["", *both], rows))
    if result.angles:
        rows = [
            [name, plain(each.intra), plain(each.inter), str(each.families)]
            for name, each in result.angles.items()
        ]
        rows.append(
            [
                "Std",
                *(plain(Estimate(value=value), 2) for value in dict(result.angle_std).values()),
                "",
            ]
        )
        notes = [f"{name}: {each.note}." for name, each in result.angles.items() if each.note]
        tables.append(
            Table(f"Angles in degrees · {mark}", ["", "Intra", "Inter", "Families"], rows, notes)
        )
    return tables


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
            title = f"Families with most errors, {view} view · {result.standing.upper()}"
            rows = [_family_row(*each) for each in zip(names, families, strict=True)]
            note = "A pair counts under its first face's family. Each group's worst is listed."
            tables.append(Table(title, columns, rows, [note], labels=2))
    return tables


def _family_row(name: str, family: FamilyErrors) -> list[str]:
    counts = family.pairs, family.false_matches, family.false_non_matches
    rates = chain(*zip(family.rates, family.rates_without, strict=True))
    shares = map(percent, (family.share_of_group_errors, *rates))
    return [name, family.group or NONE, *(f"{count:,}" for count in counts), *shares]
