"""`kinbench score`"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kinbench.data.embeddings import Embeddings, read_embeddings
from kinbench.data.numbering import Numbered
from kinbench.data.readers import PairList, read_unlabelled
from kinbench.errors import KinbenchError
from kinbench.files import digest_of
from kinbench.result import Result
from kinbench.runs.command import setting_words
from kinbench.runs.folder import REPORT, RESULT, SCORES, UNNAMED, locked, write_run
from kinbench.runs.score_files import refuse_reversed, result_of_files
from kinbench.stats.grouping import By, grouped_by, names_in


def score(
    validation: PairList | None = None,
    test: PairList | None = None,
    *,
    protocol: str | Path | None = None,
    scores: PairList | None = None,
    embeddings: Embeddings | None = None,
    data: str | Path | None = None,
    drop_missing: bool = False,
    name: str = UNNAMED,
    backbone: str | None = None,
    training_data: str | None = None,
    seed: int = 0,
    distances: bool = False,
    relations: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    by: By = (),
    equalized_odds: bool = False,
    out: str | Path | None = None,
) -> Result:
    """Compute every statistic for a model that ran outside kinbench.

    To get a result that can be submitted, give a `protocol` and either `scores` or `embeddings`.
    For pairs that follow no protocol, give `validation` and `test`. Each table may be a file or a
    DataFrame.

    Args:
        validation: The pairs that fix the threshold, with `first`, `second`, `label` and `score`.
        test: The pairs to report on, with the same columns.
        protocol: The protocol for which `kinbench.pairs` wrote the pairs.
        scores: Those pairs, with a `score` column.
        embeddings: A vector for each of their images, as a file, a DataFrame or a dictionary. Each
            pair is scored by the cosine of its two vectors.
        data: The data folder. The default is `KINBENCH_DATA`.
        drop_missing: Whether to leave out the pairs whose images are missing.
        name: The model's name in tables.
        backbone: Your statement of the model's backbone.
        training_data: Your statement of all that the model was trained on.
        seed: A number that tells several trainings of one model apart.
        distances: Whether lower scores mean kin.
        relations: Relation tags to accept beside the usual ones.
        columns: For a role, the column that has it, such as `{"label": "truth"}`.
        by: Columns of the lists whose values replace the groups.
        equalized_odds: Whether to add the figures for a separate threshold in each group.
        out: A folder in which to save the result, its scores and a report. `kinbench.compare` and
            `kinbench.submit` need one.

    Returns:
        The result, with the same figures as a run's.

    Example:
        >>> import numpy as np
        >>> import pandas as pd
        >>> listed = pd.read_csv(kinbench.pairs("demo", "work"))
        >>> listed["score"] = np.random.default_rng(0).random(len(listed))  # Your model goes here.
        >>> result = kinbench.score(protocol="demo", scores=listed, name="guess")
        >>> 0.4 < result.views.controlled.accuracy.value < 0.6
        True
    """
    made = [each is not None for each in (scores, embeddings)]
    if protocol and validation is None and test is None and sum(made) == 1:
        flags = {"name": name, "seed": seed, "backbone": backbone, "training-data": training_data}
        result, numbered = _on_protocol(
            str(protocol), data, drop_missing, scores, embeddings, distances, columns, flags
        )
        # As with a run, what is stored keeps the protocol's own groups.
        shown = grouped_by(result, numbered.pairs, by)
    elif validation is not None and test is not None and not protocol and not any(made):
        given = {"validation": validation, "test": test}
        result, numbered = result_of_files(given, name, distances, relations, columns)
        result, _ = shown = grouped_by(_keyed_by(result, by), numbered.pairs, by)
    else:
        raise KinbenchError(
            "Give --protocol with either --scores or --embeddings, or give --validation and --test."
        )
    folder = Path(out).expanduser() if out else None
    if folder:
        _save(result, numbered, folder)
    result = shown[0].model_copy(update={"folder": folder})
    if equalized_odds:
        from kinbench.stats.mitigation import with_equalized_odds

        result = with_equalized_odds(result, shown[1])
    return result


def _on_protocol(
    protocol: str,
    data: str | Path | None,
    drop_missing: bool,
    scores: PairList | None,
    embeddings: Embeddings | None,
    distances: bool,
    columns: Mapping[str, str] | None,
    flags: dict[str, Any],
) -> tuple[Result, Numbered]:
    from kinbench.runs.dataset import Dataset
    from kinbench.runs.outside import Needed, outside_result

    dataset, angles = Dataset.open(protocol, data, drop_missing), {}
    needed = Needed(dataset)
    if scores is not None:
        table = read_unlabelled(scores, columns=columns, scored=True)
        scored = needed.scored((-1 if distances else 1) * needed.scores_in(table))
        fitted = scored["role"].eq("validation") & scored["view"].eq("published")
        refuse_reversed(scored[fitted], table["file"].iloc[0], distances)
    elif embeddings is not None:
        unit = needed.unit_vectors_in(*read_embeddings(embeddings))
        scored, angles = needed.scored(needed.cosines(unit)), needed.angles(unit)
    files = {
        flag: str(Path(each).expanduser().absolute()) if isinstance(each, str | Path) else "FILE"
        for flag, each in {"scores": scores, "embeddings": embeddings}.items()
        if each is not None
    }
    flags = files | flags | {"distances": distances, "column": setting_words(columns or {})}
    options = dataset.description(protocol) | {"seed": flags["seed"], "drop_missing": drop_missing}
    return outside_result(dataset, scored, angles, options, flags)


def _keyed_by(result: Result, by: By) -> Result:
    if names := names_in(by):
        provenance = result.provenance
        provenance.key = digest_of([provenance.key, names])
        provenance.command += "".join(f" --by {shlex.quote(name)}" for name in names)
    return result


def _save(result: Result, numbered: Numbered, folder: Path) -> None:
    with locked(folder, "result"):
        if not (folder / RESULT).exists():
            for file in (folder / name for name in (SCORES, REPORT)):
                if file.exists() or file.is_symlink():
                    raise KinbenchError(f"{file} would be overwritten. Choose another --out.")
            write_run(folder, result, numbered.pairs, as_text=numbered.named)
        elif Result.read(folder).provenance.key != result.provenance.key:
            raise KinbenchError(f"{folder} holds another result. Choose another --out.")
