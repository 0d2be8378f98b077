"""The pair table: the one shape that every dataset takes."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kinbench.data.names import origins_of
from kinbench.errors import KinbenchError

RELATIONS = (
    *("bb", "ss", "sibs", "fs", "fd", "ms", "md", "gfgs", "gfgd", "gmgs", "gmgd"),
    *("ggfggs", "ggfggd", "ggmggs", "ggmggd", "fms", "fmd", "fsd", "msd", "pc"),
)
FACES = ("first", "second")
FAMILIES = ("first_family", "second_family")
# Further faces on a row's first side, one a line: the other parent, or more pictures of a probe.
COMPANIONS = "companions"
# A list's further columns are kept under their names with this before them.
EXTRA = "extra_"
# A result has a cell for each group and relation, and must stay small enough to open.
MAX_NAMES = MAX_NAME_LENGTH = 100
_OPTIONAL_TEXT = ("relation", "group", "second_group", *FAMILIES, "subset", COMPANIONS, "file")


class Links(NamedTuple):
    """Each face of a row's first side with the row's second face, as places in `names`."""

    first: np.ndarray
    second: np.ndarray
    names: pd.Index
    row: np.ndarray

    def mean_by_row(self, scores: np.ndarray) -> np.ndarray:
        """A row with companions gets the mean score of the faces on its first side."""
        return np.bincount(self.row, scores) / np.bincount(self.row)

    def any_by_row(self, found: np.ndarray) -> np.ndarray:
        return np.bincount(self.row, found) > 0

    def share(self, values: np.ndarray) -> np.ndarray:
        """For each row, whether a link's two faces have one value that is not empty."""
        if not values.any():
            return np.zeros(self.row.max(initial=-1) + 1, bool)
        codes = pd.factorize(values)[0]
        same = codes[self.first] == codes[self.second]
        return self.any_by_row(same & values.astype(bool)[self.first])


def pair_table(columns: pd.DataFrame | Mapping[str, Any]) -> pd.DataFrame:
    """Make a pair table, the DataFrame in which kinbench holds every list of pairs.

    Args:
        columns: A table with at least `first`, `second` and `label`. Missing families are worked
            out from the paths or from the kin pairs, and other missing columns are left empty.

    Example:
        >>> table = kinbench.pair_table({"first": ["a", "b"], "second": ["b", "c"], "label": True})
        >>> table["first_family"].nunique()
        1
    """
    pairs = pd.DataFrame(columns).reset_index(drop=True)
    if missing := [name for name in (*FACES, "label") if name not in pairs]:
        raise KinbenchError(f"A pair table needs the column '{missing[0]}'.")
    if not pairs["label"].isin([0, 1, False, True]).all():
        raise KinbenchError("A pair table's labels must be true (kin) or false.")
    pairs["label"] = pairs["label"].astype(bool)
    for name in (*FACES, *_OPTIONAL_TEXT):
        pairs[name] = (
            (pairs[name] if name in pairs else pd.Series("", pairs.index)).astype("str").fillna("")
        )
    if "line" not in pairs:
        pairs["line"] = pairs.index + 1
    _refuse_too_many_names(pairs)
    _fill_families(pairs)
    _fill_second_groups(pairs)
    return pairs


def side_codes(
    pairs: pd.DataFrame, columns: tuple[str, str] = FACES
) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """Number the names in two columns together, in order of appearance."""
    codes, names = pd.factorize(pd.concat([pairs[each] for each in columns], ignore_index=True))
    return codes[: len(pairs)], codes[len(pairs) :], names


def extra_columns(pairs: pd.DataFrame) -> list[str]:
    return [name for name in pairs if str(name).startswith(EXTRA)]


def has_companions(pairs: pd.DataFrame) -> bool:
    return COMPANIONS in pairs and bool(pairs[COMPANIONS].ne("").any())


def links_of(pairs: pd.DataFrame) -> Links:
    first, second, names = side_codes(pairs)
    row = np.arange(len(pairs))
    if not has_companions(pairs):
        return Links(first, second, names, row)
    place = {name: number for number, name in enumerate(names.tolist())}
    codes, texts = pd.factorize(pairs[COMPANIONS])
    sets = [
        np.array([place.setdefault(name, len(place)) for name in text.split("\n") if name], int)
        for text in texts
    ]
    row = np.concatenate([row, row.repeat(np.array([len(each) for each in sets])[codes])])
    return Links(
        np.concatenate([first, *(sets[i] for i in codes)]), second[row], pd.Index(list(place)), row
    )


def distinct(pairs: pd.DataFrame, columns: tuple[str, str] = FACES) -> list[str]:
    return distinct_index(pairs, columns).tolist()


def distinct_index(pairs: pd.DataFrame, columns: tuple[str, str] = FACES) -> pd.Index:
    return links_of(pairs).names if columns == FACES else side_codes(pairs, columns)[2]


def unordered_keys(pairs: pd.DataFrame) -> np.ndarray:
    """One number per pair of faces, whichever comes first."""
    first, second, names = side_codes(pairs)
    keys = np.minimum(first, second) * len(names) + np.maximum(first, second)
    if has_companions(pairs):
        return pd.factorize(keys)[0] * len(pairs) + pd.factorize(pairs[COMPANIONS])[0]
    return keys


def share_origin(pairs: pd.DataFrame, field: str) -> np.ndarray:
    """Whether the paths show that both faces have one `photo` or one `source`."""
    links = links_of(pairs)
    return links.share(face_origins(pairs, links, field))


def face_origins(pairs: pd.DataFrame, links: Links, field: str) -> np.ndarray:
    """Each face's `source`, `photo` or `person`, or an empty value. A numbered table has them."""
    if f"first_{field}" not in pairs:
        return origins_of(links.names, field)[0]
    values = np.zeros(len(links.names), np.int32)
    values[links.first], values[links.second] = (pairs[f"{side}_{field}"] for side in FACES)
    return values


def deal_families(pairs: pd.DataFrame, folds: int) -> pd.Series:
    """Each row's fold, when the first faces' families are dealt out in turn, group by group."""
    families = pairs.sort_values(["group", "first_family"])["first_family"].unique()
    return pairs["first_family"].map(pd.Series(np.arange(len(families)) % folds, families))


def structure_digest(pairs: pd.DataFrame) -> str:
    """Identifies a list by how its rows link faces and families, whatever these are called."""
    digest = hashlib.sha256(pairs["label"].to_numpy().tobytes())
    for codes in (*links_of(pairs)[:2], *side_codes(pairs, FAMILIES)[:2]):
        digest.update(codes.astype("<i8").tobytes())
    for column in ("relation", "group", "second_group", "subset"):
        codes, names = pd.factorize(pairs[column])
        digest.update(codes.astype("<i8").tobytes() + "\n".join(names).encode())
    return digest.hexdigest()


def place_of(row: pd.Series) -> str:
    return f"{row['file'] or 'the list'}, line {row['line']}"


def _refuse_too_many_names(pairs: pd.DataFrame) -> None:
    for columns in (["group", "second_group"], ["relation"], ["subset"]):
        names = {name for column in columns for name in pairs[column].unique()} - {""}
        if len(names) > MAX_NAMES or any(len(name) > MAX_NAME_LENGTH for name in names):
            raise KinbenchError(
                f"{pairs['file'].iloc[0] or 'The list'} has {len(names):,} {columns[0]}s. The "
                f"limit is {MAX_NAMES}, with names of up to {MAX_NAME_LENGTH} characters."
            )


def _fill_families(pairs: pd.DataFrame) -> None:
    """Families come from the table, else from the paths, else from chains of kin pairs."""
    given = [pairs[column].ne("").to_numpy() for column in FAMILIES]
    if all(side.all() for side in given):
        return
    first, second, names, row = links_of(pairs)
    sides = first[: len(pairs)], second[: len(pairs)]
    families = pd.array(origins_of(names, "family")[0], dtype="str")
    for column, codes, known in zip(FAMILIES, sides, given, strict=True):
        if known.any():
            families[codes[known]] = pairs[column].array[known]
    origin = np.arange(len(names))
    if (unknown := np.asarray(families == "")).any():
        kin = pairs["label"].to_numpy()[row]
        origin[unknown] = _namesakes(names, ~unknown, first[kin], second[kin])[unknown]
    for column, codes, known in zip(FAMILIES, sides, given, strict=True):
        found = pd.Series(families.take(origin[codes]))
        found = found.mask(unknown[origin[codes]], "family of " + names.take(origin[codes]))
        pairs[column] = pairs[column].where(known, found) if known.any() else found


def _namesakes(
    names: pd.Index, known: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """For each face, a relative whose family is known, or else the relative that sorts first."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(names), len(names)))
    count, component = connected_components(links, directed=False)
    namesake = np.zeros(count, int)
    # Of several assignments to one place, the last stays.
    for faces in (names.argsort()[::-1], np.flatnonzero(known)):
        namesake[component[faces]] = faces
    return namesake[component]


def _fill_second_groups(pairs: pd.DataFrame) -> None:
    """Without a label of its own, a second face takes its kin partner's or its family's."""
    pairs["second_group"] = pairs["second_group"].mask(
        pairs["label"] & pairs["second_group"].eq(""), pairs["group"]
    )
    unknown = pairs["second_group"].eq("")
    labelled = pairs[pairs["group"].ne("")]
    if unknown.any() and len(labelled):
        by_family = (
            labelled.sort_values("label", kind="stable").groupby("first_family")["group"].last()
        )
        found = pairs["second_family"].map(by_family).fillna("").astype("str")
        pairs["second_group"] = pairs["second_group"].mask(unknown, found)
