from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from PIL import Image

from kinbench import Protocol, Spec, cache_folder, file_digest, pair_table, with_non_kin
from kinbench_protocols import drawing

SEED = 0
FAMILIES = {"train": 300, "validation": 80, "test": 160}
GROUPS = ("North", "East", "South", "West")
MEMBERS = ("father", "mother", "son", "daughter")
PICTURES = 2
KIN = {
    "fs": ("father", "son"),
    "fd": ("father", "daughter"),
    "ms": ("mother", "son"),
    "md": ("mother", "daughter"),
    "sibs": ("son", "daughter"),
}


class Demo(Protocol):
    """Synthetic drawn families. It needs no data or network, and says nothing about real faces."""

    spec = Spec.model_validate({"lists": {role: f"{role}.csv" for role in FAMILIES}})
    default_backbone = "random:tiny"
    face_size = 32
    quick_faces = 6_000
    synthetic = True

    def own_data(self) -> Path:
        recipe = "".join(file_digest(file)[:8] for file in (__file__, drawing.__file__))
        folder = cache_folder("demo", recipe)
        with FileLock(folder / "lock"):
            if not (folder / "complete").exists():
                write_families(folder, FAMILIES, self.face_size)
                (folder / "complete").touch()
        return folder


def write_families(folder: Path, families: dict[str, int], size: int) -> None:
    """Draw the faces, and write a list for each role. As in KinRace, non-kin pairs mix groups."""
    random = np.random.RandomState(SEED)
    group_traits = 0.5 * random.randn(len(GROUPS), drawing.TRAITS)
    for role, count in families.items():
        groups = np.arange(count) % len(GROUPS)
        names = [
            f"{role}/{family}-{member}-{picture}.png"
            for family, member, picture in product(range(count), MEMBERS, range(PICTURES))
        ]
        (folder / role).mkdir(parents=True, exist_ok=True)
        for name, face in zip(names, _draw(group_traits[groups], size, random), strict=True):
            Image.fromarray(face).save(folder / name, compress_level=1)
        rows = [
            (
                f"{role}/{family}-{one}-{a}.png",
                f"{role}/{family}-{other}-{b}.png",
                relation,
                GROUPS[group],
                *[f"demo {role} {family}"] * 2,
            )
            for family, group in enumerate(groups)
            for relation, (one, other) in KIN.items()
            for a, b in product(range(PICTURES), repeat=2)
            if role == "train" or a != b
        ]
        columns = ["first", "second", "relation", "group", "first_family", "second_family"]
        pairs = pair_table(pd.DataFrame(rows, columns=columns).assign(label=True))
        if role != "train":
            pairs = with_non_kin(pairs, seed=SEED, match=["relation"])
        pairs[[*columns, "second_group", "label"]].to_csv(folder / f"{role}.csv", index=False)


def _draw(group_traits: np.ndarray, size: int, random: np.random.RandomState) -> np.ndarray:
    count = len(group_traits)
    shape = (count, 2, drawing.TRAITS)
    parents = 0.6 * random.randn(count, 1, drawing.TRAITS) + 0.8 * random.randn(*shape)
    children = parents.mean(1, keepdims=True) + 0.4 * random.randn(*shape)
    traits = group_traits[:, None] + np.concatenate([parents, children], axis=1)
    age = np.concatenate(
        [random.uniform(0.5, 1, (count, 2)), random.uniform(0, 0.4, (count, 2))], axis=1
    )
    female = np.tile([0, 1, 0, 1], (count, 1))
    people = traits.reshape(-1, drawing.TRAITS), age.ravel(), female.ravel()
    traits, ages, sexes = (values.repeat(PICTURES, axis=0) for values in people)
    return drawing.draw_faces(traits, ages, sexes, size, random)
