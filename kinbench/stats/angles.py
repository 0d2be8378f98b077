"""Angles within and between families, in degrees, for each group."""

import numpy as np
import pandas as pd
from scipy.special import comb, stdtrit

from kinbench.result import Angles, AngleStd, Estimate
from kinbench.stats.cells import rows_by
from kinbench.stats.clusters import undefined
from kinbench.stats.roc import sample_std

FAMILIES_DRAWN = 20
MAX_FAMILIES = 2000


def kin_faces(pairs: pd.DataFrame) -> pd.DataFrame:
    """The distinct faces of the kin pairs: `name`, `family` and `group`."""
    kin, names = pairs[pairs["label"]], ["name", "family", "group"]
    sides = (["first", "first_family", "group"], ["second", "second_family", "second_group"])
    return pd.concat(kin[side].set_axis(names, axis=1) for side in sides).drop_duplicates("name")


def angles_of(embeddings: np.ndarray, faces: pd.DataFrame) -> dict[str, Angles]:
    """`faces` describes the rows of `embeddings`. Without groups, all faces form one, "all"."""
    unit = _unit(embeddings.astype(np.float64))
    groups = rows_by(faces["group"]) or {"all": np.arange(len(faces))}
    return {
        name: _angles(unit[rows], pd.factorize(faces["family"].take(rows))[0])
        for name, rows in groups.items()
    }


def mean_angles(folds: list[dict[str, Angles]]) -> dict[str, Angles]:
    """Each fold has a model of its own, so angles are measured within folds and averaged."""
    if len(folds) == 1:
        return folds[0]
    merged = {}
    for name in sorted({name for fold in folds for name in fold}):
        parts = [fold[name] for fold in folds if name in fold]
        means = {}
        for kind in ("intra", "inter"):
            values = [value for part in parts if (value := getattr(part, kind).value) is not None]
            means[kind] = Estimate(
                value=float(np.mean(values)) if values else None, reason="a mean over folds"
            )
        note = next((part.note for part in parts if part.note), None)
        merged[name] = Angles(**means, families=max(part.families for part in parts), note=note)
    return merged


def angle_std(angles: dict[str, Angles]) -> AngleStd:
    intra, inter = (
        sample_std(
            [value for each in angles.values() if (value := getattr(each, kind).value) is not None]
        )
        for kind in ("intra", "inter")
    )
    return AngleStd(intra=intra, inter=inter)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _degrees(cosines: np.ndarray) -> np.ndarray:
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def _angles(unit: np.ndarray, family: np.ndarray) -> Angles:
    centres = _unit(pd.DataFrame(unit).groupby(family).sum().to_numpy())
    count = len(centres)
    within = np.bincount(family, _degrees((unit * centres[family]).sum(1))) / np.bincount(family)
    mean = float(within.mean())
    if count < 2:
        reason = "needs two families"
        return Angles(
            intra=Estimate(value=mean, reason=reason), inter=undefined(reason), families=count
        )
    half = float(stdtrit(count - 1, 0.975) * within.std(ddof=1) / np.sqrt(count))
    return Angles(
        intra=Estimate(value=mean, low=max(mean - half, 0), high=min(mean + half, 180)),
        inter=Estimate(
            value=_nearest_centre(centres[:MAX_FAMILIES]),
            reason="a nearest angle has no interval here",
        ),
        families=count,
        note=f"only {count} families, not {FAMILIES_DRAWN}, so inter is larger"
        if count < FAMILIES_DRAWN
        else None,
    )


def _nearest_centre(centres: np.ndarray) -> float:
    """The mean angle to the nearest other centre, averaged exactly over every draw of 20."""
    between = _degrees(centres @ centres.T)
    np.fill_diagonal(between, np.inf)
    others, drawn = len(centres) - 1, min(FAMILIES_DRAWN, len(centres)) - 1
    # The j-th nearest is the nearest drawn if it is drawn and all the rest lie further off.
    chance = comb(others - 1 - np.arange(others), drawn - 1) / comb(others, drawn)
    return float((np.sort(between)[:, :-1] @ chance).mean())
