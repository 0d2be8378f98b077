"""Contradictions and leaks in pair tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from kinbench.data.pairs import FACES, FAMILIES, distinct_index, place_of, unordered_keys
from kinbench.errors import KinbenchError, examples


def contradictions(pairs: pd.DataFrame) -> pd.DataFrame:
    """The rows whose two faces are labelled kin in one row and non-kin in another, side by side."""
    keyed = pairs.assign(key=unordered_keys(pairs))
    both = np.intersect1d(keyed["key"][keyed["label"]], keyed["key"][~keyed["label"]])
    return (
        keyed[keyed["key"].isin(both)]
        .drop_duplicates(["key", "label"])
        .sort_values(["key", "line"])
    )


def refuse_contradictions(pairs: pd.DataFrame) -> None:
    if len(found := contradictions(pairs)):
        one, other = found.iloc[0], found.iloc[1]
        raise KinbenchError(
            f"{place_of(one)} and line {other['line']} label {one['first']} and {one['second']} "
            f"both kin and non-kin ({len(found) // 2:,} such pairs in all). Keep one "
            "label for each."
        )


def shared(one: pd.DataFrame, other: pd.DataFrame, columns: tuple[str, str]) -> list[str]:
    names = [distinct_index(table, columns) for table in (one, other)]
    # As on Windows and macOS, a path's letter case does not make another image.
    keys = [
        pa.array(each.str.lower() if columns == FACES else each, pa.large_string())
        for each in names
    ]
    return sorted(names[1][np.asarray(compute.is_in(keys[1], keys[0]))].tolist())


def refuse_leak(one: pd.DataFrame, other: pd.DataFrame, roles: tuple[str, str]) -> None:
    for noun, columns in (("families", FAMILIES), ("faces", FACES)):
        if names := shared(one, other, columns):
            raise leak(noun, names, roles)


def leak(noun: str, names: list[str], roles: tuple[str, str]) -> KinbenchError:
    return KinbenchError(
        f"Leak: {len(names):,} {noun} are in both {roles[0]} and {roles[1]} ({examples(names)}). "
        "The figures would be inflated. Keep each family on one side."
    )
