"""The controlled view: pairs of which a list alone cannot tell whether they are kin.

A cell is the pairs that agree on their subset, their relation, and each face's group and source
dataset. Every cell has equally many kin and non-kin pairs.
"""

import numpy as np
import pandas as pd

from kinbench.data.names import person_codes
from kinbench.data.non_kin import cell_numbers, donors_in, partners
from kinbench.data.pairs import face_origins, links_of, share_origin, side_codes, unordered_keys

# Raise this when the view's pairs change. Runs of different versions are never ranked together.
CONTROLLED_VERSION = 2
# Errors within a family are so alike that more pairs of it would add weight and no information.
FAMILY_CAP = 50
# In a matched view, the accuracy above a half that counting a face's uses may give.
_MAX_ONE_FACE_GAIN = 0.015


def usable(pairs: pd.DataFrame) -> pd.DataFrame:
    """Without repeats and without pairs known to come from one photograph."""
    repeated = pd.Series(unordered_keys(pairs) * 2 + pairs["label"].to_numpy()).duplicated()
    return pairs[~repeated.to_numpy() & ~share_origin(pairs, "photo")]


def controlled_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """Kin pairs, and as many non-kin pairs that permute their second faces within each cell."""
    random = np.random.RandomState(CONTROLLED_VERSION)
    kin = usable(pairs[pairs["label"]])
    cell, family = _cells(kin), pd.factorize(kin["first_family"])[0]
    rows = _capped(kin, cell, random)
    # Only if no family has over half a cell can each face be as often in non-kin as in kin pairs.
    rows = np.sort(rows[_within_half(cell[rows], family[rows])])
    kin = kin.take(rows)
    non_kin = partners(kin, donors_in(cell[rows], family[rows], random))
    return pd.concat([kin, non_kin], ignore_index=True)


def matched_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """The nearest to the controlled view when no new pair can be scored: listed pairs only."""
    pairs = usable(pairs.sort_values(["first", "second"]))
    cell, label = _cells(pairs), pairs["label"].to_numpy()
    possible = np.isin(cell, np.intersect1d(cell[label], cell[~label]))
    pairs, cell, label = pairs[possible], cell[possible], label[possible]
    rows = _capped(pairs, cell, np.random.RandomState(CONTROLLED_VERSION))
    sides = [*zip(side_codes(pairs)[:2], _kinds_of_face(pairs), strict=True)]
    # Dropping pairs changes how often the other faces are used, so it takes several rounds.
    while len(rows := rows[_within_half(cell[rows], label[rows])]):
        strata = (_numbered(kind[rows], _use_levels(face[rows])) for face, kind in sides)
        keep = min((_within_half(each, label[rows]) for each in strata), key=np.sum)
        if keep.mean() >= 1 - 2 * _MAX_ONE_FACE_GAIN:
            break
        rows = rows[keep]
    return pairs.take(rows)


def _use_levels(faces: np.ndarray) -> np.ndarray:
    """For each row, how often its face is used: 1, 2, 3, 4, and then in ever wider steps."""
    return np.round(2 * np.log2(np.bincount(faces)[faces])).astype(int)


def left_out(listed: pd.DataFrame, kept: int) -> dict[str, int]:
    """Why the view has only `kept` of these kin pairs."""
    same_photo, distinct = int(share_origin(listed, "photo").sum()), usable(listed)
    over = (distinct.groupby(["fold", "first_family"]).size() - FAMILY_CAP).clip(lower=0)
    lost = max(len(distinct) - kept, 0)
    capped = min(int(over.sum()), lost)
    return {
        "same_photograph": same_photo,
        "repeated": len(listed) - same_photo - len(distinct),
        "large_family": capped,
        "no_partner": lost - capped,
    }


def _cells(pairs: pd.DataFrame) -> np.ndarray:
    return _numbered(cell_numbers(pairs, ["subset", "relation"]), *_kinds_of_face(pairs))


def _kinds_of_face(pairs: pd.DataFrame) -> list[np.ndarray]:
    """For each side, a number for its face's group and source dataset."""
    links = links_of(pairs)
    source = pd.factorize(face_origins(pairs, links, "source"))[0]
    return [
        _numbered(cell_numbers(pairs, [group]), source[faces[: len(pairs)]])
        for group, faces in (("group", links.first), ("second_group", links.second))
    ]


def _capped(pairs: pd.DataFrame, cell: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Each family's first pairs of each label, taken in turn from its cells and pairs of people."""
    links = links_of(pairs)
    person = person_codes(face_origins(pairs, links, "person"))
    family = _numbered(pd.factorize(pairs["first_family"])[0], pairs["label"].to_numpy())
    in_cell = _numbered(family, cell)
    of_people = _numbered(in_cell, *(person[side[: len(pairs)]] for side in links[:2]))
    rows = random.permutation(len(pairs))
    for key in (of_people, in_cell):
        rows = rows[np.argsort(_turn(key[rows]), kind="stable")]
    return rows[_turn(family[rows]) < FAMILY_CAP]


def _within_half(cell: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """The rows to keep so that no kind, a family or a label, has over half a cell."""
    own = _numbered(cell, kind)
    return _turn(own) < np.bincount(cell)[cell] - np.bincount(own)[own]


def _numbered(*keys: np.ndarray) -> np.ndarray:
    """One number for each combination of some whole numbers."""
    number = keys[0]
    for key in keys[1:]:
        number = pd.factorize(number * (int(key.max(initial=0)) + 1) + key)[0]
    return number


def _turn(key: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have its key."""
    return pd.Series(key).groupby(key).cumcount().to_numpy()
