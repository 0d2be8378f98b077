"""The controlled view: pairs on which group, relation and single faces say nothing about kinship.

Protocol versions fix these draws, so they use RandomState, whose streams numpy never changes.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kinbench.data.pairs import share_origin, unordered_keys

CELL = ("subset", "relation", "group", "second_group")


def usable(pairs: pd.DataFrame) -> pd.DataFrame:
    """Without repeats and without pairs known to come from one photograph."""
    repeated = pd.Series(unordered_keys(pairs) * 2 + pairs["label"].to_numpy()).duplicated()
    return pairs[~repeated.to_numpy() & ~share_origin(pairs, "photo")]


def controlled_pairs(pairs: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The usable kin pairs, each with a new non-kin partner of its relation and group."""
    return _paired(usable(pairs[pairs["label"]]), seed, [CELL], keep_all=False)


def with_non_kin(kin: pd.DataFrame, *, seed: int, match: Sequence[str] = CELL) -> pd.DataFrame:
    """Every kin pair, and for each its first face with a second face from another family.

    Second faces move among rows that agree on the `match` columns. Where those are all of one
    family, the relation is let go, and then the groups.
    """
    looser = ((), ("relation",), ("group", "second_group"), ("relation", "group", "second_group"))
    matches = [[column for column in match if column not in dropped] for dropped in looser]
    return _paired(kin, seed, [*matches, []], keep_all=True)


def _paired(
    kin: pd.DataFrame, seed: int, matches: list[Sequence[str]], *, keep_all: bool
) -> pd.DataFrame:
    """Each kin pair takes its partner under the first of `matches` that offers one."""
    random = np.random.RandomState(seed)
    family = pd.factorize(kin["first_family"])[0]
    donor = np.full(len(kin), -1)
    for match in matches:
        for rows in _cells(kin, match) if (donor < 0).any() else ():
            if (family[rows] != family[rows[0]]).any():
                offered = rows[_donors(family[rows], random)]
                donor[rows] = np.where(donor[rows] < 0, offered, donor[rows])
    kept = kin[donor >= 0].reset_index(drop=True)
    moved = kin.filter(regex="^second(_family|_group|_source|_photo|_person)?$").take(
        donor[donor >= 0]
    )
    non_kin = kept.assign(label=False, **moved.reset_index(drop=True))
    return pd.concat([kin if keep_all else kept, non_kin], ignore_index=True)


def matched_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """The nearest to the controlled view when no new pair can be scored.

    It keeps equally many listed kin and non-kin pairs of each relation and group.
    """
    pairs = usable(pairs.sort_values(["first", "second"]))
    pairs = pairs.take(np.random.RandomState(0).permutation(len(pairs)))
    label = pairs["label"].to_numpy()
    keep = np.zeros(len(pairs), bool)
    for rows in _cells(pairs, CELL):
        kin, non_kin = rows[label[rows]], rows[~label[rows]]
        keep[kin[: len(non_kin)]] = keep[non_kin[: len(kin)]] = True
    return pairs[keep]


def _cells(pairs: pd.DataFrame, columns: Sequence[str]) -> list[np.ndarray]:
    if pairs.empty or not columns:
        return [np.arange(len(pairs))] if len(pairs) else []
    cell = pairs.groupby(list(columns), sort=False).ngroup().to_numpy()
    return np.split(np.argsort(cell, kind="stable"), np.cumsum(np.bincount(cell))[:-1])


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
