"""`kinbench score`"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from kinbench.data.controlled import matched_pairs
from kinbench.data.flaws import refuse_contradictions, refuse_leak
from kinbench.data.pairs import FACES, pair_table, structure_digest, with_numbered_faces
from kinbench.data.readers import read_pairs
from kinbench.data.root import blob_id
from kinbench.errors import KinbenchError
from kinbench.files import digest_of
from kinbench.result import ListRecord, Provenance, Result
from kinbench.runs.command import command_line
from kinbench.runs.folder import RESULT, SCORE_COLUMNS, locked, versions, write_run
from kinbench.stats.views import looks_reversed, views_of

type Scores = str | Path | pd.DataFrame


def score(
    validation: Scores,
    test: Scores,
    *,
    name: str = "scores",
    distances: bool = False,
    relations: Sequence[str] = (),
    equalized_odds: bool = False,
    out: str | Path | None = None,
) -> Result:
    """Every statistic for scores made anywhere, given as CSV files or DataFrames.

    They need `first`, `second`, `label` and `score`. With `out`, the result, its scores and a
    report are saved there, and `compare` can read them.
    """
    given = {"validation": validation, "test": test}
    tables = with_numbered_faces({role: _read(each, relations) for role, each in given.items()})
    if distances:
        tables = {role: table.assign(score=-table["score"]) for role, table in tables.items()}
    _refuse_flaws(tables["validation"], tables["test"], distances)
    permuted = all(table["view"].eq("controlled").any() for table in tables.values())
    parts = []
    for role, table in tables.items():
        for _, fold in table.assign(role=role).groupby("fold"):
            listed = fold[fold["view"].eq("published")]
            parts += (
                [fold] if permuted else [listed, matched_pairs(listed).assign(view="controlled")]
            )
    scores = pd.concat(parts, ignore_index=True)
    files = {
        role: Path(each).expanduser()
        for role, each in given.items()
        if not isinstance(each, pd.DataFrame)
    }
    flags = {**files, "name": name, "distances": distances, "relation": list(relations)}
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
            lists_digest=digest_of([structure_digest(table) for table in tables.values()]),
            key=digest_of(
                [name, str(pd.util.hash_pandas_object(scores[SCORE_COLUMNS[:-1]]).sum())]
            ),
        ),
    )
    if out:
        result = _save(result, scores, Path(out).expanduser())
    if equalized_odds:
        from kinbench.stats.mitigation import with_equalized_odds

        result = with_equalized_odds(result, scores)
    return result


def _read(scores: Scores, relations: Sequence[str]) -> pd.DataFrame:
    if isinstance(scores, pd.DataFrame):
        table = pair_table(scores.drop(columns="colour_distance", errors="ignore"))
        if (
            "score" not in table
            or not np.isfinite(pd.to_numeric(table["score"], errors="coerce")).all()
        ):
            raise KinbenchError(
                "The table needs a 'score' column with a finite number in every row."
            )
        table["score"] = table["score"].astype(float)
    else:
        table = read_pairs(Path(scores).expanduser(), scored=True, relations=relations)
    return table.assign(fold=table.get("fold", 0), view=table.get("view", "published"))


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
            if table["label"].nunique() == 2 and (auc := looks_reversed(table)) is not None:
                cure = (
                    "Leave out --distances."
                    if distances
                    else "If they are distances, pass --distances."
                )
                raise KinbenchError(
                    f"The scores in {table['file'].iloc[0] or 'the table'} look "
                    "reversed: kin pairs "
                    f"score lower than non-kin pairs (AUC {auc:.2f}). {cure}"
                )
        refuse_leak(fit, tested, ("validation", "test"))


def _save(result: Result, scores: pd.DataFrame, folder: Path) -> Result:
    scores = scores.astype(dict.fromkeys(FACES, "str"))
    with locked(folder, "result"):
        if not (folder / RESULT).exists():
            write_run(folder, result, scores.assign(colour_distance=np.nan))
        elif Result.read(folder).provenance.key != result.provenance.key:
            raise KinbenchError(f"{folder} holds another result. Choose another --out.")
    return result.model_copy(update={"folder": folder})
