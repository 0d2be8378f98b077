"""Both views of a run, from its table of scores."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kinbench.data.controlled import left_out
from kinbench.data.pairs import RELATIONS
from kinbench.result import VIEWS, Cell, Group, NoiseFloor, View, Views
from kinbench.stats.cells import Outcomes, cell_of, rows_by
from kinbench.stats.controls import controls_of
from kinbench.stats.fairness import TOO_FEW_GROUPS, fairness_of, std_estimate
from kinbench.stats.noise_floor import FairMethod
from kinbench.stats.retrieval import retrieval_of
from kinbench.stats.roc import Roc


class Fold(NamedTuple):
    validation: pd.DataFrame
    test: pd.DataFrame
    threshold: float


def folds_of(scores: pd.DataFrame, view: str) -> list[Fold]:
    """The folds that can be judged in this view, each with its validation pairs' threshold."""
    in_view, testing = scores["view"].eq(view).to_numpy(), scores["role"].eq("test").to_numpy()
    fold = scores["fold"].to_numpy()
    folds = []
    for number in np.unique(fold[in_view]):
        validation, test = (
            scores[in_view & (fold == number) & role] for role in (~testing, testing)
        )
        if len(test) and validation["label"].nunique() == 2:
            roc = Roc.of(validation["label"].to_numpy(), validation["score"].to_numpy())
            folds.append(Fold(validation, test, roc.youden_threshold))
    return folds


def decided_pairs(scores: pd.DataFrame, view: str, folds: list[Fold] | None = None) -> pd.DataFrame:
    """The test pairs, with `wrong`, and with `margin`: a score that compares across folds."""
    folds = folds_of(scores, view) if folds is None else folds
    tests = pd.concat([fold.test for fold in folds] or [scores.iloc[:0]], ignore_index=True)
    threshold = np.repeat(
        [fold.threshold for fold in folds], [len(fold.test) for fold in folds]
    ).astype(float)
    score = tests["score"].to_numpy(dtype=float)
    return tests.assign(
        wrong=(score >= threshold) != tests["label"],
        margin=score - threshold if len(folds) > 1 else score,
    )


def describe(decided: pd.DataFrame) -> dict[str, Any]:
    """The fields of a View that follow from the decided pairs alone."""
    outcomes = Outcomes.of(decided)

    def cells(part: Outcomes, column: pd.Series) -> dict[str, Cell]:
        rows = rows_by(column)
        names = [name for name in RELATIONS if name in rows] + [
            name for name in rows if name not in RELATIONS
        ]
        return {name: cell_of(part.take(rows[name])) for name in names}

    group_rows = rows_by(decided["group"])
    groups = {}
    for name, rows in group_rows.items():
        part = outcomes.take(rows)
        groups[name] = Group(
            **dict(cell_of(part)), by_relation=cells(part, decided["relation"].take(rows))
        )
    fair_method = FairMethod(outcomes, group_rows) if len(groups) > 1 else None
    floor = fair_method.floor(list(groups)) if fair_method else NoiseFloor(reason=TOO_FEW_GROUPS)
    return {
        **dict(cell_of(outcomes)),
        "group_std": std_estimate(floor),
        "noise_floor": floor,
        "fairness": fairness_of(groups, fair_method),
        "by_relation": cells(outcomes, decided["relation"]),
        "by_group": groups,
        "by_subset": cells(outcomes, decided["subset"]),
    }


def views_of(scores: pd.DataFrame, controlled_by: str = "permuted") -> Views:
    views = {}
    for name in VIEWS:
        folds = folds_of(scores, name)
        thresholds = [fold.threshold for fold in folds]
        views[name] = View(
            **describe(decided_pairs(scores, name, folds)),
            construction="listed" if name == "published" else controlled_by,  # type: ignore[arg-type]
            threshold=float(np.mean(thresholds)) if folds else None,
            fold_thresholds=thresholds,
            controls=controls_of([(fold.validation, fold.test) for fold in folds]),
        )
        del folds  # They are copies, which may be large.
    tested = scores[scores["view"].eq("published") & scores["role"].eq("test")]
    for name, retrieval in retrieval_of(tested).items():
        views[name].retrieval = retrieval
    views["controlled"].left_out = left_out(tested[tested["label"]], views["controlled"].kin_pairs)
    return Views(**views)


def looks_reversed(validation: pd.DataFrame) -> float | None:
    """The AUC, if it is further below a half than chance explains."""
    label = validation["label"].to_numpy()
    auc = Roc.of(label, validation["score"].to_numpy()).auc
    by_chance = np.sqrt((len(label) + 1) / (12 * label.sum() * (~label).sum()))
    return auc if auc < 0.5 - np.clip(3 * by_chance, 0.05, 0.3) else None
