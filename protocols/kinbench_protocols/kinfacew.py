from pathlib import Path

import pandas as pd

from kinbench import DataRoot, KinbenchError, Protocol, Spec, Split, pair_table, rotate_folds

FOLDERS = {"fs": "father-son", "fd": "father-dau", "ms": "mother-son", "md": "mother-dau"}


class KinFaceWI(Protocol):
    """KinFaceW-I: 533 parent-child pairs in the owners' five folds."""

    spec = Spec.read(Path(__file__).with_name("kinfacew_i.toml"))

    def splits(self, data: DataRoot) -> list[Split]:
        """As the owners ask, each relation is an experiment of its own: twenty splits in all."""
        lists = (pair_table(self._listed(data, relation)) for relation in FOLDERS)
        return [
            split
            for pairs in lists
            for split in rotate_folds([fold for _, fold in pairs.groupby("fold")])
        ]

    def _listed(self, data: DataRoot, relation: str) -> pd.DataFrame:
        from scipy.io import loadmat

        spec = self.spec.lists[relation]
        file = data.find(*spec.paths) or data.path / spec.paths[0]
        data.record(relation, file, [spec.blob])
        folder = f"{self.spec.folders[0].path}/images/{FOLDERS[relation]}"
        try:
            rows = [
                (int(fold), int(label), f"{folder}/{parent}", f"{folder}/{child}")
                for fold, label, parent, child in loadmat(file, squeeze_me=True)["pairs"]
            ]
        except Exception as error:  # scipy raises many kinds for a damaged file.
            raise KinbenchError(
                f"{file} is not a MATLAB file whose 'pairs' are rows of fold, label, parent and "
                f"child ({error}). Download it again."
            ) from error
        pairs = pd.DataFrame(rows, columns=["fold", "label", "first", "second"])
        return pairs.assign(relation=relation, file=str(file), line=pairs.index + 1)


class KinFaceWII(KinFaceWI):
    """KinFaceW-II: 1,000 parent-child pairs in the owners' five folds."""

    spec = Spec.read(Path(__file__).with_name("kinfacew_ii.toml"))
