"""What RFIW's Tracks 2 and 3 share: they train on Track 1's pairs and may lack test images."""

from pathlib import Path

import pandas as pd

from kinbench import Spec
from kinbench_protocols.fiw import FIW


def track_spec(*roles: str) -> Spec:
    lists = FIW.spec.lists | Spec.read(Path(__file__).with_suffix(".toml")).lists
    kept = {role: lists[role] for role in ("train", *roles, "train races", "validation races")}
    return Spec(folders=FIW.spec.folders[:2], lists=kept)


def halves(kin: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Deal whole families, group by group, into a half that validates and a half that tests."""
    families = kin.sort_values(["group", "first_family"])["first_family"].unique()
    tests = kin["first_family"].isin(families[1::2])
    return kin[~tests], kin[tests]
