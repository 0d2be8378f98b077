from pathlib import Path

import pandas as pd

from kinbench import DataRoot, Protocol, Spec, Split, pair_table, rotate_folds, with_non_kin

FOLDER = "UB_KinFace/KinFace_V2"
FAMILIES, FOLDS = 200, 5
CHILDREN, PARENTS = "01", {"young parent": "02", "old parent": "03"}


class UBKinFace(Protocol):
    """UB KinFace: 200 children with a parent when young and when old, in five folds."""

    spec = Spec.read(Path(__file__).with_suffix(".toml"))

    def missing(self, data: DataRoot) -> list[str]:
        return self.missing_folders(data)

    def splits(self, data: DataRoot) -> list[Split]:
        relations = self._relations(data)
        rows = [
            {
                "first": (parent := f"{FOLDER}/{folder}/{number}.jpg"),
                "second": f"{FOLDER}/{CHILDREN}/{number}.jpg",
                "label": True,
                "relation": relations.get(parent.lower(), "pc"),
                "group": "Asian" if number <= FAMILIES // 2 else "non-Asian",
                "subset": subset,
                "fold": number % FOLDS,
            }
            for subset, folder in PARENTS.items()
            for number in range(1, FAMILIES + 1)
        ]
        # As in the papers, a parent's non-kin child may be of any group or gender.
        folds = pair_table(pd.DataFrame(rows)).groupby("fold")
        return rotate_folds([with_non_kin(kin, match=["subset"]) for _, kin in folds])

    def _relations(self, data: DataRoot) -> dict[str, str]:
        """The dataset has no relation labels; KinRace's list supplies them."""
        if not data.find(*self.spec.lists["pairs"].paths):
            return {}
        listed = self.read(data, "pairs")
        return dict(zip(listed["first"].str.lower(), listed["relation"], strict=True))
