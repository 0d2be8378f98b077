from pathlib import Path

import pandas as pd

from kinbench import DataRoot, Protocol, Spec, Split
from kinbench_protocols.fiw_trees import splits_from_trees


class FIW(Protocol):
    """Families In the Wild: RFIW Track 1, with all 11 relations."""

    spec = Spec.read(Path(__file__).with_suffix(".toml"))

    def missing(self, data: DataRoot) -> list[str]:
        return [] if self._only_trees(data) else super().missing(data)

    def splits(self, data: DataRoot) -> list[Split]:
        split = splits_from_trees(data) if self._only_trees(data) else super().splits(data)[0]
        races = races_of(self, data)
        return [split.map(lambda pairs: with_races(pairs, races))]

    def _only_trees(self, data: DataRoot) -> bool:
        """The full release of FIW has family trees and no pair lists."""
        lists = (
            path for spec in self.spec.lists.values() if not spec.optional for path in spec.paths
        )
        return bool(data.find("FIDs")) and not data.find(*lists)


def races_of(protocol: Protocol, data: DataRoot) -> pd.Series:
    """KinRace's label for each family that has an id, and for each anonymous face."""
    lists = [
        protocol.read(data, role)
        for role, spec in protocol.spec.lists.items()
        if role.endswith("races") and data.find(*spec.paths)
    ]
    if not lists:
        return pd.Series(dtype="str")
    kin = pd.concat(pairs[pairs["label"]] for pairs in lists)
    keys = pd.concat([_key(kin, side) for side in ("first", "second")])
    return _majority(keys, pd.concat([kin["group"], kin["second_group"]]))


def with_races(pairs: pd.DataFrame, races: pd.Series) -> pd.DataFrame:
    """Label each family with the race that most of its faces have."""
    if races.empty or pairs["group"].ne("").any():
        return pairs
    families = pd.concat([pairs["first_family"], pairs["second_family"]])
    by_family = _majority(
        families, pd.concat([_look_up(_key(pairs, side), races) for side in ("first", "second")])
    )
    return pairs.assign(
        group=_look_up(pairs["first_family"], by_family).fillna(""),
        second_group=_look_up(pairs["second_family"], by_family).fillna(""),
    )


def is_anonymous(families: pd.Series) -> pd.Series:
    """Where paths name no family, a pair table names it after one of its faces."""
    return families.str.startswith("family of")


def _key(pairs: pd.DataFrame, side: str) -> pd.Series:
    family = pairs[f"{side}_family"]
    return family.mask(is_anonymous(family), pairs[side].str.lower())


def _look_up(keys: pd.Series, values: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(keys)
    return values.reindex(distinct).take(codes).set_axis(keys.index)


def _majority(keys: pd.Series, races: pd.Series) -> pd.Series:
    votes = pd.DataFrame({"key": keys.array, "race": races.array}).groupby(["key", "race"]).size()
    winners = votes.sort_values(kind="stable").reset_index().drop_duplicates("key", keep="last")
    return winners.set_index("key")["race"]
