"""The face store: each image decoded and aligned once, into memory-mapped shards in the cache.

Faces are keyed by their file's content, and shelves by how the faces were made. A shard is
written whole before its index, so runs can share the store and be killed at any moment. The index
holds the shard's digest and is named by its own, so damage to either is noticed.
"""

import hashlib
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Literal, NamedTuple, Protocol

import numpy as np
from PIL import Image

from kinbench.data.images import UnreadableImage, mean_colour, read_image
from kinbench.errors import KinbenchError
from kinbench.files import cache_folder, digest_of, file_digest, replacing, write_text
from kinbench.progress import progress, say

Align = Literal["auto", "always", "never"]
STATUSES = ("passed_through", "aligned", "not_detected", "resized")
SHARD_FACES = 1024
# Raise this when decoding or alignment changes what a face looks like.
_RECIPE = 1
_Crop = Callable[[Image.Image], tuple[np.ndarray, str] | None]


class _Stored(NamedTuple):
    shard: Path
    row: int
    status: str
    colour: list[int]


class NumberedFaces(Protocol):
    """What scoring needs of some faces."""

    number: dict[str, int]
    size: int

    def __len__(self) -> int: ...

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """uint8 RGB, N×height×width×3."""


class Faces:
    """The faces of one dataset, numbered by content, so a number tells nothing of any list."""

    def __init__(
        self,
        digests: Mapping[str, str],
        stored: Mapping[str, _Stored],
        size: int,
        detector: str | None,
    ) -> None:
        ordered = sorted(set(digests.values()))
        position = {digest: number for number, digest in enumerate(ordered)}
        self.number = {name: position[digest] for name, digest in digests.items()}
        self.size = size
        self.detector = detector
        self._stored = [stored[digest] for digest in ordered]
        shards = {face.shard for face in self._stored}
        self._pixels = {shard: np.asarray(np.load(shard, mmap_mode="r")) for shard in shards}
        self.colours = np.array([face.colour for face in self._stored], dtype=np.float32)

    def __len__(self) -> int:
        return len(self._stored)

    def take(self, numbers: np.ndarray) -> np.ndarray:
        faces = (self._stored[number] for number in numbers.tolist())
        return np.stack([self._pixels[face.shard][face.row] for face in faces])

    def counts(self) -> dict[str, int]:
        counted = Counter(face.status for face in self._stored)
        return {status: counted[status] for status in STATUSES}


def image_id(file: str) -> str:
    """Identifies an image by its content, in the store and in checkpoints."""
    return file_digest(file)[:32]


def load_faces(
    files: Mapping[str, str],
    digests: Mapping[str, str],
    *,
    size: int,
    align: Align,
    find_detector: Callable[[], Path],
    check_aligned: bool = True,
) -> Faces:
    """`files` and `digests` are by name. The detector is sought only if some image needs it.

    Under `auto`, an image of the right size passes through if its face lies on the template, or
    without a look if `check_aligned` is off.
    """
    wanted = {digests[name]: file for name, file in files.items()}
    stored: dict[str, _Stored] = {}
    broken: dict[str, str] = {}
    detector_digest = None
    if _may_skip_detector(align, check_aligned):
        stored |= _fill(
            _shelf(size, align),
            wanted,
            lambda: partial(_as_it_is, size=size, align=align),
            "Reading faces",
            broken,
        )
    if rest := {
        key: file for key, file in wanted.items() if key not in stored and key not in broken
    }:
        detector = _found(find_detector)
        detector_digest = file_digest(detector)
        shelf = _shelf(size, align + detector_digest)
        stored |= _fill(
            shelf, rest, lambda: _aligning(detector, size, align), "Aligning faces", broken
        )
    if broken:
        lines = [
            f"  {files[name]}: {broken[key]}" for name, key in digests.items() if key in broken
        ]
        raise KinbenchError(
            "\n".join([f"{len(lines):,} images cannot be read. Replace them:", *lines])
        )
    return Faces(digests, stored, size, detector_digest)


def cropper(
    *, size: int, align: Align, find_detector: Callable[[], Path], check_aligned: bool
) -> Callable[[Image.Image], np.ndarray]:
    """Makes of one image the face that `load_faces` would, and stores nothing."""
    aligning, lock = cache(lambda: _aligning(_found(find_detector), size, align)), Lock()

    def crop(image: Image.Image) -> np.ndarray:
        if _may_skip_detector(align, check_aligned) and (made := _as_it_is(image, size, align)):
            return made[0]
        with lock:
            aligned = aligning()
        return aligned(image)[0]

    return crop


def _may_skip_detector(align: Align, check_aligned: bool) -> bool:
    return align == "never" or (align == "auto" and not check_aligned)


def _found(find_detector: Callable[[], Path]) -> Path:
    try:
        return find_detector()
    except KinbenchError as error:
        raise KinbenchError(
            f"{error}\nThe faces need a detector, to align them or to check that they are "
            "aligned. Name one with --detector or, if they are aligned, pass --align never."
        ) from error


def _as_it_is(image: Image.Image, size: int, align: Align) -> tuple[np.ndarray, str] | None:
    if image.size == (size, size):
        return np.asarray(image), "passed_through"
    return (_resized(image, size), "resized") if align == "never" else None


def _resized(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def _aligning(
    detector: Path, size: int, align: Align
) -> Callable[[Image.Image], tuple[np.ndarray, str]]:
    from kinbench.data.alignment import Aligner

    aligner = Aligner(detector)

    def crop(image: Image.Image) -> tuple[np.ndarray, str]:
        if align == "auto" and image.size == (size, size) and aligner.is_aligned(image):
            return np.asarray(image), "passed_through"
        face = aligner.align(image, size)
        return (_resized(image, size), "not_detected") if face is None else (face, "aligned")

    return crop


def _shelf(size: int, treatment: str) -> Path:
    return cache_folder("faces", digest_of([_RECIPE, size, treatment])[:16])


def _read_shelf(shelf: Path, wanted: Collection[str]) -> dict[str, _Stored | None]:
    """The shards that have wanted images. None marks an image that belongs on another shelf."""
    known: dict[str, _Stored | None] = {}
    for index_file in sorted(shelf.glob("[!.]*.json")):
        shard = index_file.with_suffix(".npy")
        try:
            index = json.loads(index_file.read_bytes())
            intact = digest_of(index).startswith(index_file.stem)
            if intact and any(digest in wanted for digest, _, _ in index["faces"]):
                intact = file_digest(shard) == index["shard"]
        except FileNotFoundError, ValueError:
            intact = False
        if not intact:
            say(f"{shard} is damaged or out of date, so its faces are made again.")
            index_file.unlink(missing_ok=True)
            shard.unlink(missing_ok=True)
            continue
        known |= dict.fromkeys(index["elsewhere"])
        for row, (digest, status, colour) in enumerate(index["faces"]):
            known[digest] = _Stored(shard, row, status, colour)
    return known


def _fill(
    shelf: Path,
    wanted: Mapping[str, str],
    make_crop: Callable[[], _Crop],
    title: str,
    broken: dict[str, str],
) -> dict[str, _Stored]:
    known = _read_shelf(shelf, wanted)
    if new := [digest for digest in wanted if digest not in known]:
        crop = make_crop()

        def prepare(digest: str) -> tuple[np.ndarray, str, list[int]] | None:
            try:
                image = read_image(wanted[digest])
            except UnreadableImage as error:
                broken[digest] = str(error)
                return None
            face = crop(image)
            return face and (*face, mean_colour(image))

        workers = min(os.cpu_count() or 1, 16)
        with ThreadPoolExecutor(workers) as pool, progress(title, len(new)) as bar:
            for start in range(0, len(new), SHARD_FACES):
                batch = new[start : start + SHARD_FACES]
                made = dict(zip(batch, pool.map(prepare, batch), strict=True))
                _write_shard(shelf, {key: face for key, face in made.items() if key not in broken})
                bar.update(len(batch))
        known |= _read_shelf(shelf, set(new))
    return {digest: face for digest in wanted if (face := known.get(digest))}


def _write_shard(shelf: Path, made: dict[str, tuple[np.ndarray, str, list[int]] | None]) -> None:
    faces = {digest: face for digest, face in made.items() if face}
    np.save(pixels := io.BytesIO(), np.array([face for face, _, _ in faces.values()], np.uint8))
    index = {
        "shard": hashlib.sha256(pixels.getbuffer()).hexdigest(),
        "faces": [(digest, status, colour) for digest, (_, status, colour) in faces.items()],
        "elsewhere": [digest for digest in made if digest not in faces],
    }
    shard = shelf / f"{digest_of(index)[:24]}.npy"
    with replacing(shard) as scratch:
        scratch.write_bytes(pixels.getbuffer())
    write_text(shard.with_suffix(".json"), json.dumps(index))
