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
    """Every statistic for a model that ran elsewhere. Tables may be files or DataFrames.

    Give a `protocol`, with `scores` for the pairs that `kinbench.pairs` writes or `embeddings` for
    their images. That result can be submitted, and `backbone` and `training_data` are your
    statement for it. Or give any `validation` and `test` scores, with `first`, `second`, `label`
    and `score`.

    `by` names columns whose values are to be the groups. With `out`, the result, its scores and a
    report are saved there, and `compare` can read them.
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
