"""Gives a model that ran elsewhere a protocol's full result. Nothing here imports torch."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kinbench.data.names import clean_path
from kinbench.data.numbering import Numbered
from kinbench.data.pairs import Links, links_of, place_of
from kinbench.errors import KinbenchError, examples
from kinbench.progress import say
from kinbench.result import About, Angles, Result
from kinbench.runs.dataset import Dataset
from kinbench.runs.provenance import headline, provenance_of
from kinbench.runs.spec import RunSpec
from kinbench.stats.angles import angle_std, angles_of, kin_faces, mean_angles
from kinbench.stats.controls import seen_by_controls
from kinbench.stats.views import views_of

NOT_STATED = "not stated"
_PAIRS_AT_ONCE = 4096


class Needed:
    """The pairs that both views need of one model that was not trained fold by fold."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.pairs = dataset, dataset.all_evaluation_pairs(trained=False)
        self._links: Links = links_of(self.pairs)
        self.names: list[str] = self._links.names.tolist()
        # Each distinct pair of faces once, as places in `names`.
        self._keys, self._position = np.unique(
            self._key(self._links.first, self._links.second), return_inverse=True
        )
        self.first, self.second = divmod(self._keys, len(self.names))

    def _key(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first.astype(np.int64) * len(self.names) + second

    def scores_in(self, table: pd.DataFrame) -> np.ndarray:
        """A pair that is listed only the other way round gets that score."""
        first, second = (self._places(table[side]) for side in ("first", "second"))
        known = (first >= 0) & (second >= 0)
        table = table[known].assign(key=self._key(first[known], second[known]))
        given = table.groupby("key")["score"].agg(["min", "max", "first"])
        for key in given.index[~np.isclose(given["min"], given["max"], 1e-4, 1e-5)]:
            one, *_, other = (
                row for _, row in table[table["key"] == key].sort_values("score").iterrows()
            )
            raise KinbenchError(
                f"{place_of(one)} and line {other['line']} give {one['first']} and "
                f"{one['second']} different scores. Keep one."
            )
        own, turned = (
            given["first"].reindex(keys).to_numpy()
            for keys in (self._keys, self._key(self.second, self.first))
        )
        scores = np.where(np.isnan(own), turned, own)
        if len(rows := np.flatnonzero(np.isnan(scores))):
            lacking = [
                f"{self.names[self.first[n]]} with {self.names[self.second[n]]}" for n in rows
            ]
            raise self._missing(lacking, len(scores), "pairs have no score")
        if not known.all():
            say(f"{(~known).sum():,} scores are of images that the protocol does not need.")
        return scores

    def unit_vectors_in(self, names: Sequence[str], vectors: np.ndarray) -> np.ndarray:
        """One for each of `self.names`."""
        places = self._places(pd.Series(names))
        row = np.full(len(self.names), -1)
        row[places[places >= 0]] = np.flatnonzero(places >= 0)
        if lacking := [name for name, found in zip(self.names, row, strict=True) if found < 0]:
            raise self._missing(lacking, len(row), "images have no vector")
        for other in np.flatnonzero((places >= 0) & (row[places] != np.arange(len(places)))):
            if not np.allclose(vectors[other], vectors[row[places[other]]], 1e-4, 1e-5):
                raise KinbenchError(f"{self.names[places[other]]} has two vectors. Keep one.")
        return vectors[row] / np.linalg.norm(vectors[row], axis=1, keepdims=True)

    def cosines(self, unit: np.ndarray) -> np.ndarray:
        parts = np.array_split([self.first, self.second], 1 + len(self.first) // _PAIRS_AT_ONCE, 1)
        return np.concatenate([np.vecdot(unit[first], unit[second]) for first, second in parts])

    def scored(self, scores: np.ndarray) -> pd.DataFrame:
        return self.pairs.assign(score=self._links.mean_by_row(scores[self._position]))

    def angles(self, unit: np.ndarray) -> dict[str, Angles]:
        tested = self.pairs[self.pairs["role"].eq("test") & self.pairs["view"].eq("published")]
        folds = (kin_faces(fold) for _, fold in tested.groupby("fold"))
        places = self._links.names.get_indexer
        return mean_angles([angles_of(unit[places(faces["name"])], faces) for faces in folds])

    def _places(self, given: pd.Series) -> np.ndarray:
        """A name may have folders before it, or another letter case. -1 if it is unknown."""
        by_name = {name.lower(): place for place, name in enumerate(self.names)}
        by_name |= {name: place for place, name in enumerate(self.names)}

        def place(name: str) -> int:
            parts = clean_path(name).split("/") if name.strip("./ ") else []
            endings = ("/".join(parts[start:]) for start in range(len(parts)))
            spellings = (each for ending in endings for each in (ending, ending.lower()))
            return next((by_name[each] for each in spellings if each in by_name), -1)

        codes, distinct = pd.factorize(given)
        return np.array([place(name) for name in distinct.tolist()])[codes]

    def _missing(self, lacking: list[str], needed: int, what: str) -> KinbenchError:
        return KinbenchError(
            f"{len(lacking):,} of the {needed:,} {what}: {examples(lacking)}. "
            f"`kinbench pairs` lists all that {self.dataset.name} needs."
        )


def outside_result(
    dataset: Dataset,
    scores: pd.DataFrame,
    angles: dict[str, Angles],
    options: Mapping[str, Any],
    flags: dict[str, Any],
) -> tuple[Result, Numbered]:
    """`options` are fields of the RunSpec, and `flags` those of the command that say what ran."""
    stated = {
        key: (flags[key] or "").strip() or NOT_STATED for key in ("backbone", "training-data")
    }
    spec = RunSpec.model_validate(
        {
            **options,
            "align": "never",
            "method": flags["name"],
            "method_name": flags["name"],
            "config": stated,
            "backbone_name": stated["backbone"],
            "weights_sha256": None,
            "scored_outside": True,
            "outside_flags": flags,
            "source_digest": hashlib.sha256(scores["score"].to_numpy().tobytes()).hexdigest(),
        }
    )
    # The controls see the images as they are, since there may be no detector here.
    faces = dataset.faces(links_of(scores).names.tolist(), align="never", detector=None)
    folds = (fold.assign(**seen_by_controls(faces, fold)) for _, fold in scores.groupby("fold"))
    numbered = Numbered.of(pd.concat(folds))
    statement = (
        f"{spec.name} was scored outside kinbench. By its author's own statement, its backbone "
        f"is: {stated['backbone']}; its training data: {stated['training-data']}."
    )
    result = Result(
        **headline(spec),
        about=About(paper="none", licence=NOT_STATED, extra_data=stated["training-data"]),
        notes=[*dataset.protocol.notes(dataset.root), statement],
        views=views_of(numbered.pairs),
        angles=angles,
        angle_std=angle_std(angles),
        provenance=provenance_of(spec, dataset.root),
    )
    return result, numbered
