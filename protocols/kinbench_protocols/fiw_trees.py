"""Pairs from the family trees (`mid.csv`) of the full FIW release."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from kinbench import (
    DataRoot,
    KinbenchError,
    Split,
    family_folds,
    pair_table,
    read_table,
    with_non_kin,
)

PAIRS_PER_MEMBER_PAIR = 25
# What the row's member is to the column's, and the tags by their genders. Spouses (5) are not kin.
_SIBLING = 2
_TAGS = {
    _SIBLING: {"mm": "bb", "ff": "ss", "mf": "sibs", "fm": "sibs"},
    4: {"mm": "fs", "mf": "fd", "fm": "ms", "ff": "md"},
    6: {"mm": "gfgs", "mf": "gfgd", "fm": "gmgs", "ff": "gmgd"},
}
_OPPOSITE = {1: 4, 3: 6}


def splits_from_trees(data: DataRoot) -> Split:
    """Three fifths of the families train, a fifth validate and a fifth test."""
    random = np.random.RandomState(1)
    root = data.find("FIDs") or data.path
    rows = []
    for folder in sorted(root.glob("F[0-9]*")):
        family = f"FIDs/{folder.name}"
        if (tree := data.find(f"{family}/mid.csv")) is None:
            raise KinbenchError(f"{folder} has no mid.csv, so its relations are unknown.")
        for elder, younger, relation in _related(tree):
            # A tree may name people of whom no photograph was found.
            faces = list(
                product(*(data.images_in(f"{family}/MID{mid}") for mid in (elder, younger)))
            )
            rows += [
                (*faces[i], relation)
                for i in random.permutation(len(faces))[:PAIRS_PER_MEMBER_PAIR]
            ]
    kin = pair_table(pd.DataFrame(rows, columns=["first", "second", "relation"]).assign(label=True))
    test, validation, *train = family_folds(kin)
    validation = with_non_kin(validation)
    return Split(pd.concat(train), validation, validation, with_non_kin(test))


def _related(tree: Path) -> Iterator[tuple[int, int, str]]:
    table = read_table(tree, "gender")
    found = set()
    gender = {}
    for line, row in table.iterrows():
        try:
            member = int(row["mid" if "mid" in row else "0"])
            codes = {
                int(name): int(cell or 0)
                for name, cell in row.items()
                if name.isdecimal() and name != "0"
            }
        except (KeyError, ValueError) as error:
            raise KinbenchError(
                f"{tree}, line {line}: expected a MID and whole-number relations."
            ) from error
        if not codes:
            raise KinbenchError(f"{tree} needs a column for each member, headed 1, 2 and so on.")
        gender[member] = row["gender"][:1].lower()
        for other, code in codes.items():
            if code in _OPPOSITE:
                found.add((other, member, _OPPOSITE[code]))
            elif code == _SIBLING:
                found.add((min(member, other), max(member, other), code))
            elif code in _TAGS:
                found.add((member, other, code))
    for one, other, code in sorted(found):
        if one != other and one in gender and other in gender:
            if (tag := _TAGS[code].get(gender[one] + gender[other])) is None:
                raise KinbenchError(
                    f"{tree}: MID{one} or MID{other} has a gender that starts with neither m nor f."
                )
            yield one, other, tag
