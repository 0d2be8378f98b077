"""Recomputes an entry's figures from its own files, and from the protocol's lists if at hand."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from kinbench.errors import KinbenchError, examples
from kinbench.leaderboard.entry import Entry, counts_of, pairs_from
from kinbench.result import VIEWS
from kinbench.runs.dataset import Dataset
from kinbench.stats.controls import NEED_IMAGES
from kinbench.stats.roc import Roc
from kinbench.stats.views import decided_pairs, describe, folds_of, views_of

_NEED_SCORES = ("auc", "tar_at_far_1", "tar_at_far_10")


def check_alone(entry: Entry) -> None:
    scores, counts = entry.scores(), entry.counts()
    if not np.isfinite(scores["score"]).all():
        raise KinbenchError("Some scores are not finite.")
    for name in VIEWS:
        view, folds = entry.result.views[name], folds_of(scores, name)
        decided, counted = decided_pairs(scores, name, folds), pairs_from(counts, name)
        totals = [
            table.groupby("label")["wrong"].agg(["size", "sum"]).to_numpy(float).tolist()
            for table in (decided, counted)
        ]
        if totals[0] != totals[1]:
            raise KinbenchError(f"The scores and the counts disagree in the {name} view.")
        _require_same(view, describe(counted), name, ignored=_NEED_SCORES + _outdated(entry))
        if decided["label"].nunique() == 2:
            thresholds = [fold.threshold for fold in folds]
            auc = Roc.of(decided["label"].to_numpy(), decided["margin"].to_numpy()).auc
            found = {
                "auc": {"value": auc},
                "fold_thresholds": thresholds,
                "threshold": float(np.mean(thresholds)),
            }
            _require_same(view, found, name, ignored=())


def check_against(entry: Entry, dataset: Dataset, pairs: pd.DataFrame) -> None:
    """`pairs` are those that the entry's run had to score."""
    result, scores = entry.result, entry.scores()
    order = ["fold", "role", "view", "label"]
    if len(pairs) != len(scores) or not all(
        np.array_equal(pairs[key], scores[key]) for key in order
    ):
        raise KinbenchError("Its scores are not in the order of the protocol's pairs.")
    if (result.official_lists and not dataset.official) or (
        dataset.protocol.synthetic and not result.synthetic
    ):
        raise KinbenchError("It does not say that its lists are custom or synthetic.")
    pairs = pairs.assign(score=scores["score"])
    if not np.array_equal(counts_of(pairs), entry.counts()):
        raise KinbenchError("Its counts do not follow from its scores.")
    _require_same(result.views, views_of(pairs), "views", ignored=NEED_IMAGES)


def _outdated(entry: Entry) -> tuple[str, ...]:
    """A run of version 1 stored a verdict by another rule. Tables work it out anew."""
    return () if entry.spec.controlled_version > 1 else ("verdict", "gap", "explanation")


def _require_same(stated: object, found: object, place: str, ignored: tuple[str, ...]) -> None:
    if wrong := list(
        _differences(to_jsonable_python(stated), to_jsonable_python(found), place, ignored)
    ):
        raise KinbenchError(f"Its figures do not follow from its scores: {examples(wrong, 3)}.")


def _differences(stated: Any, found: Any, place: str, ignored: tuple[str, ...]) -> Iterator[str]:
    if isinstance(found, dict) and isinstance(stated, dict):
        if place.rpartition(".")[2].startswith("by_") and set(stated) != set(found):
            yield f"{place} names other cells"
        for key in found:
            if key not in (*ignored, "reason"):
                yield from _differences(stated.get(key), found[key], f"{place}.{key}", ignored)
    elif isinstance(found, float) and isinstance(stated, int | float):
        if not math.isclose(stated, found, rel_tol=1e-6, abs_tol=1e-6):
            yield f"{place} is {stated:.6g}, not {found:.6g}"
    elif stated != found:
        yield f"{place} is {stated}, not {found}"
