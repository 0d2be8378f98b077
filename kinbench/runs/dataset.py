"""A protocol applied to a data folder: its splits, checked, and the images that they name."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from pathlib import Path
from typing import Any

import pandas as pd

from kinbench import registry
from kinbench.backbones.packs import DEFAULT_PACK, pack_model
from kinbench.data.controlled import CONTROLLED_VERSION, controlled_pairs
from kinbench.data.flaws import leak, refuse_contradictions, refuse_leak
from kinbench.data.names import IMAGE_SUFFIXES
from kinbench.data.pairs import (
    COMPANIONS,
    FACES,
    FAMILIES,
    distinct,
    extra_columns,
    links_of,
    structure_digest,
)
from kinbench.data.root import DataRoot
from kinbench.data.store import Align, Faces, image_id, load_faces
from kinbench.errors import KinbenchError, examples
from kinbench.files import digest_of
from kinbench.progress import say
from kinbench.protocol import FileProtocol, Protocol, Split
from kinbench.runs.spec import absolute

# For a role, the name or number of its column.
type Choices = Mapping[str, str] | None
KEPT_APART = (
    ("train", "test"),
    ("validation", "test"),
    ("select", "test"),
    ("train", "validation"),
    ("train", "select"),
)


def load_protocol(reference: str) -> tuple[str, Protocol]:
    if reference.lower().endswith(".toml"):
        file = Path(reference).expanduser()
        protocol = FileProtocol(file)
        return protocol.spec.name or file.stem, protocol
    name, protocol_class = registry.load("protocol", reference, Protocol)
    return name, protocol_class()


def data_root(protocol: Protocol, data: str | Path | None) -> DataRoot:
    folder = protocol.own_data() or data or os.environ.get("KINBENCH_DATA") or "."
    aliases = {spec.path: spec.also for spec in protocol.spec.folders}
    return DataRoot(Path(folder).expanduser().absolute(), aliases)


@dataclass
class Dataset:
    name: str
    protocol: Protocol
    root: DataRoot
    splits: list[Split]
    official: bool
    dropped_pairs: int = 0
    # If so, the validation pairs stand in for the test pairs.
    validation_only: bool = False

    @classmethod
    def from_lists(
        cls, reference: str, data: str | Path | None, columns: Choices = None
    ) -> Dataset:
        """Read the lists and nothing else: no image is opened and no flaw is refused."""
        name, protocol = load_protocol(reference)
        if columns:
            chosen = {"columns": protocol.spec.columns | dict(columns)}
            protocol.spec = protocol.spec.model_copy(update=chosen)
        root = data_root(protocol, data)
        if missing := protocol.missing(root):
            raise _no_data(name, root, [*missing, *filter(None, [protocol.spec.advice])])
        splits = protocol.splits(root)
        return cls(name, protocol, root, splits, protocol.is_official(root) and not columns)

    @classmethod
    def open(
        cls,
        reference: str,
        data: str | Path | None,
        drop_missing: bool = False,
        columns: Choices = None,
        *,
        validation_only: bool = False,
    ) -> Dataset:
        dataset = cls.from_lists(reference, data, columns)
        return (dataset._without_test() if validation_only else dataset).checked(drop_missing)

    def _without_test(self) -> Dataset:
        if len(self.splits) > 1:
            raise KinbenchError(
                f"{self.name} has folds, so each of its validation pairs is a test pair too. Try "
                "settings on a protocol that has a validation list of its own, such as kinrace."
            )
        self.refuse_flaws()
        [split] = self.splits
        blind = Split(split.train, split.select, split.validation, test=split.validation)
        return replace(self, splits=[blind], validation_only=True)

    def checked(self, drop_missing: bool = False) -> Dataset:
        """Fit to run on, or else refused."""
        dataset = self
        dataset.refuse_flaws()
        if missing := set(dataset.missing_images()):
            if not drop_missing:
                raise dataset.missing_error(missing)
            dataset = dataset._without(missing)
        dataset._refuse_one_sided()
        dataset._refuse_copied_images()
        return dataset

    def tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        for split in self.splits:
            yield from split.tables().items()

    @cached_property
    def _names_by_table(self) -> list[list[str]]:
        return [distinct(table) for _, table in self.tables()]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(chain(*self._names_by_table)))

    @cached_property
    def files(self) -> dict[str, str]:
        return {name: file for name in self.names if (file := self.root.locate_image(name))}

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: image_id(file) for name, file in self.files.items()}

    @cached_property
    def lists_digest(self) -> str:
        return digest_of([(role, structure_digest(table)) for role, table in self.tables()])

    @cached_property
    def faces_digest(self) -> str:
        """In the order in which `lists_digest` numbers them, which binds each row to its images."""
        return digest_of([[self.digests[name] for name in each] for each in self._names_by_table])

    @cached_property
    def names_digest(self) -> str:
        """Of what a run's scores store and its figures do not depend on."""
        families = [distinct(table, FAMILIES) for _, table in self.tables()]
        extras = [
            (name, hashlib.sha256(pd.util.hash_pandas_object(table[name]).to_numpy()).hexdigest())
            for _, table in self.tables()
            for name in extra_columns(table)
        ]
        return digest_of([self._names_by_table, families, extras])

    def description(self, reference: str) -> dict[str, Any]:
        """The fields of a RunSpec that say which pairs and images these are."""
        return {
            "protocol": absolute(reference),
            "data": None if self.protocol.own_data() else str(self.root.path),
            "protocol_name": self.name,
            "protocol_version": self.protocol.spec.version,
            "controlled_version": CONTROLLED_VERSION,
            "official_lists": self.official,
            "synthetic": self.protocol.synthetic,
            "lists_digest": self.lists_digest,
            "faces_digest": self.faces_digest,
            "names_digest": self.names_digest,
            "dropped_pairs": self.dropped_pairs,
            "face_size": self.protocol.face_size,
            "quick_faces": self.protocol.quick_faces,
        }

    def missing_images(self) -> list[str]:
        files = self.files
        return [name for name in self.names if name not in files or not os.path.isfile(files[name])]  # noqa: PTH113

    def most_scores(self, trained: bool) -> int:
        tables = (table for split in self.splits for table in _scored(split, trained).values())
        return sum(len(table) + 2 * int(table["label"].sum()) for table in tables)

    def evaluation_pairs(self, fold: int, trained: bool) -> pd.DataFrame:
        """Every pair that a run scores on one fold, in the protocol's order."""
        parts = []
        for role, pairs in _scored(self.splits[fold], trained).items():
            controlled = controlled_pairs(pairs)
            for view, table in (("published", pairs), ("controlled", controlled)):
                parts.append(table.assign(fold=fold, role=role, view=view))
        return pd.concat(parts, ignore_index=True).drop(columns=["file", "line"])

    def all_evaluation_pairs(self, trained: bool) -> pd.DataFrame:
        folds = (self.evaluation_pairs(fold, trained) for fold in range(len(self.splits)))
        return pd.concat(folds, ignore_index=True)

    def faces(self, names: list[str], *, align: Align, detector: str | None) -> Faces:
        """With no `detector`, images of the right size are taken as aligned."""
        return load_faces(
            {name: self.files[name] for name in names},
            {name: self.digests[name] for name in names},
            size=self.protocol.face_size,
            align=align,
            find_detector=lambda: pack_model(detector or DEFAULT_PACK, "detector"),
            check_aligned=bool(detector) and not self.protocol.synthetic,
        )

    def refuse_flaws(self) -> None:
        """Released lists run with their flaws, which the audit reports."""
        released = [str(each.path) for each in self.root.lists.values() if each.official]
        for _, table in self.tables():
            if not table["file"].isin(released).all():
                refuse_contradictions(table)
        for split in self.splits:
            for one, other in self._roles_kept_apart():
                refuse_leak(getattr(split, one), getattr(split, other), (one, other))

    def missing_error(self, missing: set[str]) -> KinbenchError:
        ordered = sorted(missing)
        members = [name for name in ordered if not name.lower().endswith(IMAGE_SUFFIXES)]
        by_folder = Counter(name.partition("/")[0] for name in ordered if "/" in name)
        lines = [
            f"{len(missing):,} of the {len(self.names):,} images that the lists name are not in "
            f"{self.root.path}."
        ]
        lines += [f"  {count:,} under {folder}/" for folder, count in by_folder.most_common(10)]
        lines.append(f"  For example: {examples(ordered)}")
        if members:
            lines.append(f"  Listed with no folder or no images: {examples(members, 20)}")
        for role, table in self.splits[0].tables().items():
            lost = _touches(table, missing)
            if lost.any() and role != "validation_untrained":
                kin, label = (lost & table["label"]).sum(), table["label"]
                lines.append(
                    f"  {role} would lose {kin:,} of {label.sum():,} kin pairs and "
                    f"{lost.sum() - kin:,} of {(~label).sum():,} non-kin pairs"
                )
        absent = self.protocol.missing_folders(self.root)
        lines += [
            f"  Missing folder {line}" for line in absent if line.partition("/")[0] in by_folder
        ]
        lines += filter(None, [self.protocol.spec.advice])
        lines.append(
            "The lists may be from another release of the images. Add the images, or pass "
            "--drop-missing to leave those pairs out, which makes the lists custom. "
            "`--protocol demo` needs no data."
        )
        return KinbenchError("\n".join(lines))

    def _roles_kept_apart(self) -> list[tuple[str, str]]:
        specs = self.protocol.spec.lists
        lists = self.root.lists
        official = {
            role for role, spec in specs.items() if role in lists and lists[role].blob == spec.blob
        }
        if self.validation_only:
            return []
        return (
            [] if self.official else [roles for roles in KEPT_APART if not set(roles) <= official]
        )

    def _refuse_copied_images(self) -> None:
        roles = [role for role, other in self._roles_kept_apart() if other == "test"]
        for split, role in product(self.splits, roles):
            seen = {self.digests[name]: name for name in distinct(getattr(split, role))}
            tested = ((name, seen.get(self.digests[name])) for name in distinct(split.test))
            if copies := [f"{name} is a copy of {same}" for name, same in tested if same]:
                raise leak("images, under two names,", copies, (role, "test"))

    def _refuse_one_sided(self) -> None:
        for role, (fold, split) in product(
            ("test", "validation", "select"), enumerate(self.splits, 1)
        ):
            if getattr(split, role)["label"].nunique() < 2:
                which = f" of fold {fold}" if len(self.splits) > 1 else ""
                raise KinbenchError(
                    f"The {role} pairs{which} need both kin and non-kin pairs, from two "
                    "families or more."
                )

    def _without(self, missing: set[str]) -> Dataset:
        splits = [
            split.map(lambda table: table[~_touches(table, missing)]) for split in self.splits
        ]
        kept = replace(self, splits=splits, official=False)
        kept.dropped_pairs = self._pair_count() - kept._pair_count()
        say(f"Left out {kept.dropped_pairs:,} pairs that name {len(missing):,} missing images.")
        return kept

    def _pair_count(self) -> int:
        faces = pd.concat(table[[*FACES, COMPANIONS]] for _, table in self.tables())
        return len(faces.drop_duplicates())


def _scored(split: Split, trained: bool) -> dict[str, pd.DataFrame]:
    more = None if trained else split.validation_untrained
    return {"validation": split.validation if more is None else more, "test": split.test}


def _touches(pairs: pd.DataFrame, names: set[str]) -> pd.Series:
    links = links_of(pairs)
    named = links.names.isin(names)
    return pd.Series(links.any_by_row(named[links.first] | named[links.second]), pairs.index)


def _no_data(name: str, root: DataRoot, missing: list[str]) -> KinbenchError:
    lines = [
        f"The protocol '{name}' needs these in {root.path}:",
        *(f"  {line}" for line in missing),
    ]
    lines.append(
        "Point --data or KINBENCH_DATA at the folder that holds them. `--protocol "
        "demo` needs no data."
    )
    return KinbenchError("\n".join(lines))
