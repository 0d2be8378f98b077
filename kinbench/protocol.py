"""The protocol contract: which pairs train, select, calibrate and test."""

import inspect
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pandas as pd

from kinbench.backbones.packs import DEFAULT_PACK
from kinbench.data.non_kin import with_non_kin
from kinbench.data.pairs import deal_families
from kinbench.data.protocol_file import PAIR_ROLES, Spec
from kinbench.data.root import DataRoot
from kinbench.errors import KinbenchError, unknown_name
from kinbench.progress import say

FOLDS = 5
MAX_PAIRS_OVER_FOLDS = 15_000_000


@dataclass(frozen=True)
class Split:
    """Pair tables with no family in common between training, validation and test."""

    train: pd.DataFrame
    select: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    # A method that does not train on this split may take its threshold from more pairs.
    validation_untrained: pd.DataFrame | None = None

    def tables(self) -> dict[str, pd.DataFrame]:
        return {role: table for role, table in vars(self).items() if table is not None}

    def map(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> Split:
        return Split(**{role: change(table) for role, table in self.tables().items()})


class Protocol:
    """Reads the lists that `spec` names. Override `splits` for data that comes otherwise."""

    spec: Spec = Spec()
    default_backbone: ClassVar[str] = DEFAULT_PACK
    face_size: ClassVar[int] = 112
    quick_faces: ClassVar[int] = 20_000
    synthetic: ClassVar[bool] = False

    def own_data(self) -> Path | None:
        """The data folder, for a protocol that brings its own."""
        return None

    def splits(self, data: DataRoot) -> list[Split]:
        """One split, or one for each fold."""
        if "pairs" in self.spec.lists:
            return rotate_folds(self._folded(self.read(data, "pairs")))
        validation = self._two_sided(self.read(data, "validation"))
        own_selection = "select" in self.spec.lists and data.find(*self.spec.lists["select"].paths)
        select = self._two_sided(self.read(data, "select")) if own_selection else validation
        test = self._two_sided(self.read(data, "test"))
        train = self.read(data, "train") if "train" in self.spec.lists else test.iloc[:0]
        return [Split(train, select, validation, test)]

    def is_official(self, data: DataRoot) -> bool:
        """Whether `splits` read exactly the released lists."""
        read = {role: listed.blob for role, listed in data.lists.items()}
        released = {
            role: spec.blob
            for role, spec in self.spec.lists.items()
            if role in read or role in PAIR_ROLES
        }
        return bool(read) and read == released

    def notes(self, data: DataRoot) -> list[str]:
        """Sentences that go wherever the figures from these lists appear."""
        return self.spec.notes

    def bibtex(self, name: str) -> list[str]:
        """What to cite for the protocol that is installed under this name.

        The entries come from `references.toml` beside the protocol's module, if there is one. Each
        of its `[[references]]` has the `protocols` that need it and its `bibtex`.
        """
        file = Path(inspect.getfile(type(self))).with_name("references.toml")
        if not file.is_file():
            return []
        try:
            references = tomllib.loads(file.read_text(encoding="utf-8"))["references"]
            return [str(each["bibtex"]) for each in references if name in each["protocols"]]
        except (ValueError, KeyError, TypeError) as error:
            raise KinbenchError(
                f"{file} cannot be read ({error}). Give each of its [[references]] `protocols` "
                "and `bibtex`."
            ) from error

    def missing(self, data: DataRoot) -> list[str]:
        """The absent lists that `splits` needs and, if there are any, the absent folders too."""
        lists = [
            spec
            for spec in self.spec.lists.values()
            if not (spec.optional or data.find(*spec.paths))
        ]
        if not lists and self.spec.lists:
            return []
        return self.missing_folders(data) + [
            f"{spec.paths[0]}" + (": `kinbench data lists` downloads it" if spec.url else "")
            for spec in lists
        ]

    def missing_folders(self, data: DataRoot) -> list[str]:
        return [
            f"{folder.path}/" + (f": {folder.source}" if folder.source else "")
            for folder in self.spec.folders
            if not data.find(folder.path)
        ]

    def read(self, data: DataRoot, role: str) -> pd.DataFrame:
        spec = self.spec.lists.get(role)
        if spec is None or (file := data.find(*spec.paths)) is None:
            raise KinbenchError(f"The protocol has no '{role}' list in {data.path}.")
        return data.read_pairs(
            role,
            file,
            official=[other.blob for other in self.spec.lists.values() if other.blob],
            folder=spec.folder,
            labels=data.find(*spec.labels),
            relations=self.spec.relations,
            columns=self.spec.columns,
        )

    def _two_sided(self, pairs: pd.DataFrame) -> pd.DataFrame:
        if not pairs["label"].all():
            return pairs
        say(f"{pairs['file'].iloc[0]} lists only kin pairs, so non-kin pairs are drawn for it.")
        return with_non_kin(pairs)

    def _folded(self, pairs: pd.DataFrame) -> list[pd.DataFrame]:
        if "fold" in pairs:
            return [self._two_sided(fold) for _, fold in pairs.groupby("fold")]
        if not pairs["label"].all():
            say("The list has no 'fold' column, so its non-kin pairs are drawn anew in each fold.")
        return [with_non_kin(fold) for fold in family_folds(pairs[pairs["label"]])]


def family_folds(kin: pd.DataFrame, folds: int = FOLDS) -> list[pd.DataFrame]:
    """Deal whole families into folds, group by group."""
    if (families := kin["first_family"].nunique()) < 2 * folds:
        raise KinbenchError(f"{folds} folds need {2 * folds} families; the list has {families}.")
    fold = deal_families(kin, folds)
    return [kin[fold == number] for number in range(folds)]


def rotate_folds(folds: Sequence[pd.DataFrame]) -> list[Split]:
    """Each fold tests once; the next one selects and calibrates, and the rest train."""
    if len(folds) < 3:
        raise KinbenchError(f"Training, validation and test need 3 folds, not {len(folds)}.")
    if len(folds) * sum(map(len, folds)) > MAX_PAIRS_OVER_FOLDS:
        raise KinbenchError(
            f"The pairs times the folds pass the limit of {MAX_PAIRS_OVER_FOLDS:,}."
        )
    splits = []
    for number, test in enumerate(folds):
        validation, *training = [*folds[number + 1 :], *folds[:number]]
        train = pd.concat(training, ignore_index=True)
        everything_else = pd.concat([validation, train], ignore_index=True)
        splits.append(Split(train, validation, validation, test, everything_else))
    return splits


class FileProtocol(Protocol):
    """A user's own faces and lists, described by a TOML file that lies in the data folder."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.spec = Spec.read(file)
        roles = set(self.spec.lists)
        for role in roles - set(PAIR_ROLES):
            raise unknown_name(f"list in {file}", role, PAIR_ROLES)
        if roles != {"pairs"} and ("pairs" in roles or not {"validation", "test"} <= roles):
            raise KinbenchError(
                f"Under [lists], {file} needs either 'pairs' alone, or 'validation' and 'test' "
                "(with 'train' for methods that train)."
            )

    def own_data(self) -> Path:
        return self.file.parent

    def is_official(self, data: DataRoot) -> bool:
        return False
