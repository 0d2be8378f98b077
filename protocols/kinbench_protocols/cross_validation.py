"""Five family-disjoint folds over every family whose paths name it, so that each is tested once.

One test list has too few families of most races for a verdict.
"""

from dataclasses import replace

import pandas as pd

from kinbench import DataRoot, Protocol, Split, family_folds, rotate_folds, with_non_kin
from kinbench_protocols.fiw import FIW, is_anonymous
from kinbench_protocols.kinrace import KinRace


class CrossValidation(Protocol):
    # The list that gives the training families their races.
    races_role: str

    def splits(self, data: DataRoot) -> list[Split]:
        [released] = super().splits(data)
        kin = pd.concat(table[table["label"]] for table in released.tables().values())
        kin = kin[~is_anonymous(kin["first_family"])].drop_duplicates(["first", "second"])
        # A family's name starts with its dataset's, so the folds are balanced by dataset too. As in
        # the released lists, the published view's non-kin pairs may mix races.
        folds = [with_non_kin(fold, match=["relation"]) for fold in family_folds(kin)]
        return [replace(split, validation_untrained=None) for split in rotate_folds(folds)]

    def notes(self, data: DataRoot) -> list[str]:
        listed = data.lists.get(self.races_role)
        notes = ["The folds' models share training families; intervals hold for these models."]
        if listed and not listed.official:
            notes.append(
                f"The races from {listed.path.name} count as model-labelled, because it is not the "
                "list that KinRace's annotators released."
            )
        return notes


class KinRaceCV(CrossValidation, KinRace):
    """KinRace's named families in five folds, balanced by race."""

    spec = KinRace.spec.model_copy(update={"published": []})
    races_role = "train"


class FIWCV(CrossValidation, FIW):
    """FIW's named families in five folds, with all 11 relations."""

    spec = FIW.spec.model_copy(update={"published": []})
    races_role = "train races"
