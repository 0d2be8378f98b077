"""Draws non-kin pairs from kin pairs, by moving second faces between families.

These draws are part of a protocol, so they use RandomState, whose streams numpy never changes.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kinbench.data.pairs import EXTRA
from kinbench.data.vocabulary import OF_SECOND_FACE

MATCHED = ("subset", "relation", "group", "second_group")
_OF_SECOND = f"^(second(_family|_group|_source|_photo|_person)?|{EXTRA}({OF_SECOND_FACE}))$"


def with_non_kin(
    kin: pd.DataFrame, *, seed: int = 1, match: Sequence[str] = MATCHED
) -> pd.DataFrame:
    """Keep every kin pair, and add for each its first face with a second face of another family.

    Args:
        kin: A pair table of kin pairs.
        seed: The seed of the draw.
        match: Second faces move among rows that agree on these columns. Where those rows are all of
            one family, the relation is let go, and then the groups.

    Example:
        >>> kin = kinbench.pair_table({"first": ["a", "c"], "second": ["b", "d"], "label": True})
        >>> kinbench.with_non_kin(kin)[["first", "second", "label"]].values.tolist()
        [['a', 'b', True], ['c', 'd', True], ['a', 'd', False], ['c', 'b', False]]
    """
    random = np.random.RandomState(seed)
    family = pd.factorize(kin["first_family"])[0]
    donor = np.full(len(kin), -1)
    groups = ("group", "second_group")
    for dropped in ((), ("relation",), groups, ("relation", *groups), match):
        if (donor < 0).any():
            cell = cell_numbers(kin, [column for column in match if column not in dropped])
            donor = np.where(donor < 0, donors_in(cell, family, random), donor)
    return pd.concat([kin, partners(kin, donor)], ignore_index=True)


def cell_numbers(pairs: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    if not columns:
        return np.zeros(len(pairs), int)
    return pairs.groupby(list(columns), sort=False).ngroup().to_numpy()


def partners(kin: pd.DataFrame, donor: np.ndarray) -> pd.DataFrame:
    """Each row that has a donor, as a non-kin pair with the donor's second face."""
    moved = kin.filter(regex=_OF_SECOND).take(donor[donor >= 0]).reset_index(drop=True)
    return kin[donor >= 0].reset_index(drop=True).assign(label=False, **moved)


def donors_in(cell: np.ndarray, family: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """For each row, a row of its cell from another family, or -1 if the cell has no other."""
    donor = np.full(len(cell), -1)
    for rows in np.split(np.argsort(cell, kind="stable"), np.cumsum(np.bincount(cell))[:-1]):
        if (family[rows] != family[rows[:1]]).any():
            donor[rows] = rows[_donors(family[rows], random)]
    return donor


def _donors(family: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """For each row, a row of another family: a permutation unless one family has over half."""
    donor = random.permutation(len(family))
    for own in np.unique(family[family[donor] == family]):
        inside, takes_own = family == own, family[donor] == own
        stuck = np.flatnonzero(inside & takes_own)
        free = random.permutation(np.flatnonzero(~inside & ~takes_own))[: len(stuck)]
        swapped, rest = stuck[: len(free)], stuck[len(free) :]
        donor[swapped], donor[free] = donor[free], donor[swapped]
        if len(rest):
            donor[rest] = np.resize(random.permutation(np.flatnonzero(~inside)), len(rest))
    return donor
