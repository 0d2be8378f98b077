"""A data folder: finds what lists name, whatever the case or the dataset's packaging."""

import hashlib
import math
import os
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pandas as pd

from kinbench.data.delimited import MAX_ROWS
from kinbench.data.names import IMAGE_SUFFIXES, clean_path
from kinbench.data.pairs import COMPANIONS, FACES, has_companions, links_of, pair_table, place_of
from kinbench.data.readers import parse_pairs
from kinbench.errors import KinbenchError
from kinbench.files import refuse_lfs_pointer


def blob_id(content: bytes) -> str:
    """What `git hash-object` prints."""
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


@dataclass(frozen=True)
class ListFile:
    path: Path
    blob: str
    official: bool


class DataRoot:
    """The data folder, as a protocol sees it. It finds listed paths in any letter case.

    Args:
        path: The folder.
        aliases: For a folder as the lists name it, the other places where it may be.
    """

    def __init__(self, path: Path, aliases: Mapping[str, Sequence[str]] | None = None) -> None:
        self.path = path
        self.lists: dict[str, ListFile] = {}
        self._aliases = {_key(name) + "/": places for name, places in (aliases or {}).items()}
        self._listings: dict[str, tuple[set[str], dict[str, list[str]]]] = {}
        self._spellings: dict[str, str] = {}
        self._found: dict[str, str | None] = {"": str(path)}

    def find(self, *names: str) -> Path | None:
        """The first of these files or folders that exists."""
        return next((Path(found) for name in names if (found := self.locate(name))), None)

    def locate(self, name: str) -> str | None:
        if found := self._exact(name):
            return found
        for folder, places in self._aliases.items():
            if _key(name + "/").startswith(folder):
                rest = name[len(folder) - 1 :]
                return next(filter(None, (self._exact(place + rest) for place in places)), None)
        return None

    def locate_image(self, name: str) -> str | None:
        # Some FIW lists leave out the suffix.
        return self.locate(name) or self.locate(f"{name}.jpg")

    def images_in(self, folder: str) -> list[str]:
        found = self.locate(folder)
        files = sorted(self._listing(found)[0]) if found else []
        return [
            f"{folder}/{file}"
            for file in files
            if file.lower().endswith(IMAGE_SUFFIXES) and not file.startswith(".")
        ]

    def record(self, role: str, file: Path, official: Collection[str] = ()) -> None:
        """Note a list for the result's provenance; `official` are its released blob ids."""
        refuse_lfs_pointer(file)
        content = file.read_bytes()
        blob = blob_id(content)
        if official and blob not in official:
            # Git and editors change line ends, which leaves a list what it was.
            lines = content.removeprefix(b"\xef\xbb\xbf").splitlines()
            lines = [line for line in lines if line.strip()]
            resaved = (
                blob_id(end.join(lines) + last) for end in (b"\n", b"\r\n") for last in (end, b"")
            )
            blob = next((other for other in resaved if other in official), blob)
        self.lists[role] = ListFile(file, blob, blob in official)

    def read_pairs(
        self,
        role: str,
        file: Path,
        *,
        official: Collection[str] = (),
        folder: str = "",
        labels: Path | None = None,
        relations: Collection[str] = (),
        columns: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """Read and record a list. Paths that are not found from the root are sought in `folder`.

        A row that names two members' folders stands for every pair of their images.
        """
        pairs = parse_pairs(file, columns or {}, labels, role in ("train", "pairs"), relations)
        self.record(role, file, official)
        if labels:
            self.record(f"{role} labels", labels)
        first, second, index, rows = links_of(pairs)
        names = index.tolist()
        for name in filter(leaves_root, names):
            row = pairs.iloc[rows[(first == names.index(name)) | (second == names.index(name))][0]]
            raise KinbenchError(
                f"{place_of(row)}: {name} leads out of the data folder. Write paths "
                "relative to it; "
                "a folder that lies elsewhere can be linked into it."
            )
        # Kaggle's list leaves out the folder that its families come in.
        homes = (each for each in ("train", "train-faces") if self.locate(f"{each}/{names[0]}"))
        folder = folder or next(homes, "")
        images = {name: self.images_named(name, folder) for name in names}
        unchanged = all(found == [name] for name, found in images.items())
        return pair_table(pairs if unchanged else _expand(pairs, images))

    def images_named(self, name: str, folder: str = "") -> list[str]:
        """The image that a path names, or those in the folder that it names."""
        name = clean_path(name)
        top = name.partition("/")[0]
        if folder and not self.locate(top) and not _key(folder).startswith(_key(top) + "/"):
            name = f"{folder}/{name}"
        names = [] if name.lower().endswith(IMAGE_SUFFIXES) else self.images_in(name)
        # However a file is spelt, it keeps one name, or it would pass for two faces.
        return [
            self._spellings.setdefault(self.locate_image(each) or each, each)
            for each in names or [name]
        ]

    def _exact(self, name: str) -> str | None:
        if name not in self._found:
            parent, _, child = name.rpartition("/")
            folder = None if leaves_root(name) else self._exact(parent)
            entry = folder and self._entry(folder, child)
            self._found[name] = f"{folder}{os.sep}{entry}" if entry else None
        return self._found[name]

    def _entry(self, folder: str, name: str) -> str | None:
        entries, by_key = self._listing(folder)
        matches = [name] if name in entries else by_key.get(_key(name), [])
        if len(matches) > 1:
            raise KinbenchError(
                f"In {folder}, '{name}' could be {' or '.join(matches)}. Rename one."
            )
        return matches[0] if matches else None

    def _listing(self, folder: str) -> tuple[set[str], dict[str, list[str]]]:
        if folder not in self._listings:
            entries = sorted(os.listdir(folder)) if Path(folder).is_dir() else []  # noqa: PTH208
            by_key: dict[str, list[str]] = {}
            for entry in entries:
                by_key.setdefault(_key(entry), []).append(entry)
            self._listings[folder] = set(entries), by_key
        return self._listings[folder]


def leaves_root(name: str) -> bool:
    return name.startswith("/") or name[1:3] == ":/" or ".." in name.split("/")


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _expand(pairs: pd.DataFrame, images: dict[str, list[str]]) -> pd.DataFrame:
    columns = list(FACES)
    if has_companions(pairs):
        columns.append(COMPANIONS)
        images = images | {
            text: ["\n".join(face for name in text.split("\n") for face in images[name])]
            for text in pairs[COMPANIONS].unique()
            if "\n" in text
        }
    rows = list(
        zip(*(map(images.__getitem__, pairs[each].tolist()) for each in columns), strict=True)
    )
    counts = [math.prod(map(len, row)) for row in rows]
    if sum(counts) > MAX_ROWS:
        raise KinbenchError(
            f"{pairs['file'].iloc[0]} stands for {sum(counts):,} image pairs; the limit "
            f"is {MAX_ROWS:,}."
        )
    expanded = pairs.loc[pairs.index.repeat(counts)].reset_index(drop=True)
    expanded[columns] = pd.DataFrame([each for row in rows for each in product(*row)], dtype="str")
    return expanded
