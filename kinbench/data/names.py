"""What an image's path says about it, by each dataset's naming convention."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif", ".pgm", ".ppm"),
)


class Origin(NamedTuple):
    """Empty where the path does not say."""

    source: str = ""
    family: str = ""
    person: str = ""
    photo: str = ""


_FIW = re.compile(r"(?:^|/)(f\d{4})/(mid\d+)(?:/(p\d+)_face|/|$)")
_FIW_ANONYMOUS = re.compile(r"(?:^|/)(?:test-faces/[^/]+|face\d+\.\w+)$")
_FAMILY101 = re.compile(r"family101[^/]*/([^/]+)/([^/]+)/")
_UB = re.compile(r"(?:ub_kinface|kinface_v2)/0([123])/(\d+)\.")
_CORNELL = re.compile(r"(?:parents|children)/(parent|child)_(\d+)\.")
_KINFACEW = re.compile(r"kinfacew-(ii?)/.*/([fm][sd]_\d+)_([12])\.")
_ANY = "|".join(
    re.sub(r"\((?!\?)", "(?:", each.pattern)
    for each in (_FIW, _FIW_ANONYMOUS, _FAMILY101, _UB, _CORNELL, _KINFACEW)
)


def clean_path(listed: str) -> str:
    """One spelling for a path, however it was typed."""
    path = unicodedata.normalize("NFC", listed.strip().replace("\\", "/"))
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not parts:
        raise ValueError("an image's name is missing. Remove any row of totals, units or notes.")
    return "/" * path.startswith("/") + "/".join(parts)


@lru_cache(maxsize=2**18)
def origin_of(path: str) -> Origin:
    path = path.lower()
    if found := _FIW.search(path):
        family = found[1].upper()
        return Origin("FIW", family, f"{family}/{found[2].upper()}", found[3] or "")
    if _FIW_ANONYMOUS.search(path):
        return Origin("FIW")
    if found := _FAMILY101.search(path):
        return _member("Family101", found[1], found[2])
    if found := _UB.search(path):
        return _member("UB KinFace", found[2], "child" if found[1] == "1" else "parent")
    if found := _CORNELL.search(path):
        return _member("CornellKin", found[2], found[1])
    if found := _KINFACEW.search(path):
        return _member(f"KinFaceW-{found[1].upper()}", found[2], found[3])
    return Origin()


def origins_of(paths: pd.Index, *fields: str) -> np.ndarray:
    """A row for each field. Paths of no known dataset, which may be millions, go in bulk."""
    places = np.flatnonzero(paths.astype("str").str.contains(_ANY, case=False))
    values = np.full((len(fields), len(paths)), "", dtype=object)
    for row, field in zip(values, fields, strict=True):
        row[places] = [getattr(origin_of(path), field) for path in paths[places].tolist()]
    return values


def person_codes(people: np.ndarray) -> np.ndarray:
    """A number for each face's person. A face whose path names none is a person of its own."""
    codes = pd.factorize(people)[0]
    return pd.factorize(np.where(people.astype(bool), codes, -1 - np.arange(len(people))))[0]


def _member(source: str, family: str, person: str) -> Origin:
    return Origin(source, f"{source}/{family}", f"{source}/{family}/{person}")
