"""The cache folder, digests, and writes that survive a crash or a full disk."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from kinbench.errors import KinbenchError


def cache_folder(*parts: str) -> Path:
    """Make and return a folder under kinbench's cache, which `KINBENCH_CACHE` can move."""
    root = os.environ.get("KINBENCH_CACHE") or platformdirs.user_cache_dir("kinbench")
    folder = Path(root, *parts).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path to write; it becomes `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def discard_partial(folder: Path) -> None:
    """Remove what a killed writer left. The caller must hold the folder's lock."""
    for leftover in folder.glob(".partial-*"):
        leftover.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def refuse_lfs_pointer(path: str | Path) -> None:
    with Path(path).open("rb") as file:
        if b"version https://git-lfs.github.com/spec/" in file.read(64):
            raise KinbenchError(
                f"{path} is a Git LFS pointer, not the file itself. Install git-lfs, and run "
                "`git lfs pull` in the repository that it came from."
            )


def file_digest(path: str | Path) -> str:
    """The SHA-256 of a file. On small images this is quicker than hashlib.file_digest."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(2**16):
            digest.update(block)
    return digest.hexdigest()


def digest_of(value: object) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def slug(name: str) -> str:
    """A name made safe for a file on any system."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60] or "unnamed"
