"""Controls: scorers that cannot see kinship. Where one does well, the list has a shortcut."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kinbench.data.pairs import FAMILIES, deal_families, face_origins, links_of, side_codes
from kinbench.result import Control
from kinbench.stats.cells import clusters_of
from kinbench.stats.clusters import undefined
from kinbench.stats.context import CONTEXT, border_features, context_scores, context_weights
from kinbench.stats.roc import Roc

if TYPE_CHECKING:
    from kinbench.data.store import Faces

TITLES = {
    "same_group": "same group",
    "same_source": "same dataset",
    "same_photo": "same photograph",
    "relation_only": "relation only",
    "one_face": "one face only",
    "mean_colour": "mean colour",
    "context": "context",
}
NEED_IMAGES = ("mean_colour", "context")
_FIELDS = ("source", "photo")


class _Unavailable(Exception):
    pass


class _Pairs:
    """What the controls may know of some pairs."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self.label = table["label"].to_numpy()
        self._links = links_of(table)
        self._origins = {field: face_origins(table, self._links, field) for field in _FIELDS}

    def share(self, field: str) -> np.ndarray:
        if not self._origins[field].any():
            raise _Unavailable(f"the paths name no {field}")
        return self._links.share(self._origins[field])

    def one_face(self, side: int) -> np.ndarray:
        """A key for one face's group, its dataset and how often the list uses it on that side."""
        faces = (self._links.first, self._links.second)[side][: len(self.table)]
        uses = np.bincount(faces)[faces]
        quartile = np.searchsorted(np.quantile(uses, [0.25, 0.5, 0.75]), uses).astype(np.uint64)
        source = _keys(self._origins["source"])[faces]
        return (
            _keys(self.table[("group", "second_group")[side]]) * np.uint64(31) + source + quartile
        )


def _keys(column: pd.Series | np.ndarray) -> np.ndarray:
    """Numbers for text that are the same in every table."""
    codes, names = pd.factorize(column)
    return pd.util.hash_array(np.asarray(names, dtype=object))[codes]


def _majority(fit_keys: np.ndarray, fit_label: np.ndarray, keys: np.ndarray) -> np.ndarray:
    kin_share = pd.Series(fit_label).groupby(fit_keys).mean()
    return np.isin(keys, kin_share.index[kin_share > 0.5])


def _same_group(fit: _Pairs, test: _Pairs) -> np.ndarray:
    group = test.table["group"]
    if group.eq("").all():
        raise _Unavailable("no groups")
    return group.eq(test.table["second_group"]).to_numpy()


def _relation_only(fit: _Pairs, test: _Pairs) -> np.ndarray:
    return _majority(_keys(fit.table["relation"]), fit.label, _keys(test.table["relation"]))


def _telling_side(fit: _Pairs) -> tuple[int, np.ndarray]:
    keys = [fit.one_face(side) for side in (0, 1)]
    side = int(np.argmax([(_majority(each, fit.label, each) == fit.label).mean() for each in keys]))
    return side, keys[side]


def _one_face(fit: _Pairs, test: _Pairs) -> np.ndarray:
    side, keys = _telling_side(fit)
    return _majority(keys, fit.label, test.one_face(side))


def _mean_colour(fit: _Pairs, test: _Pairs) -> np.ndarray:
    fitted, tested = (each[:, 0] for each in _from_images(fit, test, "colour_distance"))
    return -tested >= Roc.of(fit.label, -fitted).youden_threshold


def _context(fit: _Pairs, test: _Pairs) -> np.ndarray:
    fitted, tested = _from_images(fit, test, CONTEXT)
    weights = context_weights(fitted, fit.label)
    return tested @ weights >= Roc.of(fit.label, fitted @ weights).youden_threshold


def _from_images(fit: _Pairs, test: _Pairs, prefix: str) -> list[np.ndarray]:
    if not (columns := [name for name in test.table if name.startswith(prefix)]):
        raise _Unavailable("needs the images")
    if fit.label.all() or not fit.label.any():
        raise _Unavailable("needs both labels to fit")
    return [each.table[columns].to_numpy() for each in (fit, test)]


_RULES: dict[str, Callable[[_Pairs, _Pairs], np.ndarray]] = {
    "same_group": _same_group,
    "same_source": lambda fit, test: test.share("source"),
    "same_photo": lambda fit, test: test.share("photo"),
    "relation_only": _relation_only,
    "one_face": _one_face,
    "mean_colour": _mean_colour,
    "context": _context,
}


def controls_of(folds: list[tuple[pd.DataFrame, pd.DataFrame]]) -> dict[str, Control]:
    """Each control's accuracy, given the pairs to fit on and to test on in each fold."""
    if not folds:
        return {name: Control(accuracy=undefined("no pairs")) for name in _RULES}
    known = [(_Pairs(fit), _Pairs(test)) for fit, test in folds]
    clusters = clusters_of(pd.concat(test for _, test in folds))
    controls = {}
    for name, rule in _RULES.items():
        try:
            accuracy = clusters.share(
                np.concatenate([rule(*fold) for fold in known]) == clusters.label
            )
        except _Unavailable as reason:
            accuracy = undefined(str(reason))
        controls[name] = Control(accuracy=accuracy)
    return controls


def controls_on_one_list(pairs: pd.DataFrame) -> dict[str, Control]:
    """With no validation pairs, each half of the families is fitted on the other."""
    if pairs["label"].nunique() < 2:
        return controls_of([])
    odd = deal_families(pairs, 2) == 1
    halves = [(pairs[odd], pairs[~odd]), (pairs[~odd], pairs[odd])]
    two_sided = all(fit["label"].nunique() == 2 for fit, _ in halves)
    controls = controls_of(halves if two_sided else [(pairs, pairs)])
    # All the rows of the one face that is looked at must be in one half. Otherwise its kin pairs
    # and its non-kin pairs are counted apart, and the counts give away the label.
    side, keys = _telling_side(whole := _Pairs(pairs))
    odd = pd.factorize(pairs[FAMILIES[side]], sort=True)[0] % 2 == 1
    kin = np.where(odd, *(_majority(keys[fit], whole.label[fit], keys) for fit in (~odd, odd)))
    return controls | {"one_face": Control(accuracy=clusters_of(pairs).share(kin == whole.label))}


def colour_distances(colours: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(colours[first] - colours[second], axis=1).astype(np.float32)


def seen_by_controls(faces: Faces, pairs: pd.DataFrame) -> dict[str, np.ndarray]:
    """For one fold's pairs, the columns of the controls that need the images."""
    first, second, names = side_codes(pairs)
    numbers = np.array([faces.number[name] for name in names])
    parts = np.array_split(numbers, 1 + len(numbers) // 64)
    borders = np.concatenate([border_features(faces.take(part)) for part in parts])
    return {
        "colour_distance": colour_distances(faces.colours[numbers], first, second),
        f"{CONTEXT}score": context_scores(pairs, borders, first, second),
    }
