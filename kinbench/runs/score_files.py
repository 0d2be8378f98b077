"""The result of labelled scores that follow no protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kinbench.data.controlled import matched_pairs
from kinbench.data.flaws import refuse_contradictions, refuse_leak
from kinbench.data.numbering import Numbered
from kinbench.data.pairs import structure_digest
from kinbench.data.readers import PairList, read_pairs
from kinbench.data.root import blob_id
from kinbench.errors import KinbenchError
from kinbench.files import digest_of
from kinbench.result import VIEWS, ListRecord, Provenance, Result
from kinbench.runs.command import command_line, setting_words
from kinbench.runs.folder import stored_scores, versions
from kinbench.stats.views import looks_reversed, views_of

# Scores whose spreads differ by more than this factor are on different scales.
_MAX_SPREAD_RATIO = 4
_ENOUGH_PAIRS = 30


def result_of_files(
    given: Mapping[str, PairList],
    name: str,
    distances: bool,
    relations: Sequence[str],
    columns: Mapping[str, str] | None,
) -> tuple[Result, Numbered]:
    """`given` has the `validation` and the `test` scores."""
    tables = {
        role: _read(each, relations=relations, columns=columns) for role, each in given.items()
    }
    if distances:
        tables = {role: table.assign(score=-table["score"]) for role, table in tables.items()}
    _refuse_flaws(tables["validation"], tables["test"], distances)
    permuted = all(table["view"].eq("controlled").any() for table in tables.values())
    lists_digest = digest_of([structure_digest(table) for table in tables.values()])
    numbered = Numbered.of(
        pd.concat(
            (tables.pop(role).drop(columns=["file", "line"]).assign(role=role) for role in given),
            ignore_index=True,
        )
    )
    if not permuted:
        numbered = replace(numbered, pairs=_with_matched_view(numbered.pairs))
    scores = numbered.pairs
    files = {
        role: Path(each).expanduser()
        for role, each in given.items()
        if not isinstance(each, pd.DataFrame)
    }
    flags = {**files, "name": name, "distances": distances, "relation": list(relations)}
    flags["column"] = setting_words(columns or {})
    stored = stored_scores(scores.assign(colour_distance=np.nan))
    result = Result(
        method=name,
        protocol="scores",
        views=views_of(scores, "permuted" if permuted else "matched"),
        provenance=Provenance(
            command=command_line("score", flags),
            versions=versions(),
            lists={
                role: ListRecord(file=file.name, blob=blob_id(file.read_bytes()), official=False)
                for role, file in files.items()
            },
            lists_digest=lists_digest,
            key=digest_of([name, str(pd.util.hash_pandas_object(stored).sum())]),
        ),
    )
    return result, replace(numbered, pairs=stored)


def _read(scores: PairList, **options: Any) -> pd.DataFrame:
    table = read_pairs(scores, scored=True, **options)
    return table.assign(fold=table.get("fold", 0), view=table.get("view", "published"))


def _with_matched_view(pairs: pd.DataFrame) -> pd.DataFrame:
    listed = pairs[pairs["view"].eq("published")].astype({"view": pd.CategoricalDtype(VIEWS)})
    parts = []
    for _, fold in listed.groupby(["role", "fold"], sort=False):
        matched = matched_pairs(fold)
        parts += [fold, matched.assign(view=matched["view"].replace("published", "controlled"))]
    return pd.concat(parts, ignore_index=True)


def _refuse_flaws(validation: pd.DataFrame, test: pd.DataFrame, distances: bool) -> None:
    if set(validation["fold"]) != set(test["fold"]):
        raise KinbenchError("The validation and test scores must have the same folds.")
    for fold in test["fold"].unique():
        fit, tested = (
            table[table["fold"].eq(fold) & table["view"].eq("published")]
            for table in (validation, test)
        )
        if fit["label"].nunique() < 2:
            raise KinbenchError(
                "The validation scores need both kin and non-kin pairs to fix a threshold."
            )
        for table in (fit, tested):
            refuse_contradictions(table)
            refuse_reversed(table, table["file"].iloc[0], distances)
        refuse_leak(fit, tested, ("validation", "test"))
        if _on_other_scales(fit, tested):
            scores = ((-1 if distances else 1) * table["score"] for table in (fit, tested))
            ranges = [f"{each.min():.4g} to {each.max():.4g}" for each in scores]
            raise KinbenchError(
                f"The validation scores run from {ranges[0]}, and the test scores from "
                f"{ranges[1]}. A threshold holds on one scale only, so put both on the same."
            )


def refuse_reversed(table: pd.DataFrame, source: str, distances: bool) -> None:
    if table["label"].nunique() == 2 and (auc := looks_reversed(table)) is not None:
        cure = "Leave out --distances." if distances else "If they are distances, pass --distances."
        raise KinbenchError(
            f"The scores in {source} look reversed: kin pairs score lower than non-kin pairs "
            f"(AUC {auc:.2f}). {cure}"
        )


def _on_other_scales(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    enough = min(len(one), len(other)) >= _ENOUGH_PAIRS and other["label"].nunique() == 2
    # By label, so that a list of nearly all non-kin pairs spreads as a balanced one does.
    ends = [each.groupby("label")["score"].quantile([0.05, 0.95]) for each in (one, other)]
    narrow, wide = sorted(each.max() - each.min() for each in ends)
    if wide > narrow * (_MAX_SPREAD_RATIO if enough else _MAX_SPREAD_RATIO**2) > 0:
        return True
    middles = [(each.max() + each.min()) / 2 for each in ends]
    return enough and not all(
        table["score"].min() <= middle <= table["score"].max()
        for table, middle in zip((other, one), middles, strict=True)
    )
