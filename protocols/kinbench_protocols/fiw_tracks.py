"""What RFIW's Tracks 2 and 3 share: they train on Track 1's pairs and may lack test images."""

from pathlib import Path

from kinbench import Spec
from kinbench_protocols.fiw import FIW


def track_spec(*roles: str) -> Spec:
    lists = FIW.spec.lists | Spec.read(Path(__file__).with_suffix(".toml")).lists
    kept = {role: lists[role] for role in ("train", *roles, "train races", "validation races")}
    return Spec(folders=FIW.spec.folders[:2], lists=kept)
