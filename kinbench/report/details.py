"""The longer tables of a result, for its page."""

from kinbench.report.summary import NONE, THIN, interval, marked, percent
from kinbench.report.table import Table
from kinbench.result import VIEWS, Estimate, Result
from kinbench.stats.controls import TITLES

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
    views, mark = [result.views[name] for name in VIEWS], result.standing.upper()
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
