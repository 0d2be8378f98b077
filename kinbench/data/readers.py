"""Reads every pair list and score file, and makes it a pair table."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from kinbench.data.delimited import (
    headed_table,
    parse_column,
    parse_numbers,
    pick_columns,
    plain_integer,
    read_lines,
    table_of,
)
from kinbench.data.names import clean_path
from kinbench.data.pairs import COMPANIONS, FACES, FAMILIES, RELATIONS, pair_table
from kinbench.errors import KinbenchError, unknown_name

RACES = {"AA": "African", "A": "Asian", "C": "Caucasian", "I": "Indian"}
MAX_GROUPS = 100
_SPELLINGS = {
    "first": ("p1", "img1", "image1"),
    "second": ("p2", "img2", "image2"),
    "label": ("labels", "kin", "is_related"),
    "relation": ("ptype", "type", "tag"),
    "group": ("first_group", "race"),
    "second_group": ("second_race",),
    "first_family": ("fid1",),
    "second_family": ("fid2",),
    COMPANIONS: (),
    "index": (),
    "subset": (),
    "fold": (),
    "view": (),
    "score": (),
}
# Where RFIW's Track 2 has both, If, Im and Ic are the images and F, M and C the members.
_TRIPLE = {
    "first": ("if", "father", "f"),
    COMPANIONS: ("im", "mother", "m"),
    "second": ("ic", "child", "c"),
}
_LABELS = {
    **dict.fromkeys(("1", "true", "yes", "y", "t", "kin"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f", "non-kin", "nonkin"), False),
}
_RELATION_WORDS = {
    "father-son": "fs",
    "father-dau": "fd",
    "father-daughter": "fd",
    "mother-son": "ms",
    "mother-dau": "md",
    "mother-daughter": "md",
    "brother-brother": "bb",
    "sister-sister": "ss",
    "brother-sister": "sibs",
    "siblings": "sibs",
    "parent-child": "pc",
}


def read_pairs(
    path: Path,
    *,
    labels: Path | None = None,
    kin_only: bool = False,
    relations: Collection[str] = (),
    scored: bool = False,
) -> pd.DataFrame:
    """Read a CSV with a header, or a space-separated list in TeamCNU's or KinRace's form.

    `labels` is a separate label file. `kin_only` lets a list have no labels at all.
    `relations` are tags to accept beside the usual ones.
    """
    return pair_table(parse_pairs(path, labels, kin_only, relations, scored))


def parse_pairs(
    path: Path,
    labels: Path | None,
    kin_only: bool,
    relations: Collection[str],
    scored: bool = False,
) -> pd.DataFrame:
    """Only the columns that the file has."""
    lines = read_lines(path)
    table = headed_table(path, lines, lambda header: _spellings(header) is not None)
    if table is None:
        cells, race_codes = _headless_table(path, lines), True
    else:
        cells, race_codes = pick_columns(path, table, _spellings(table.columns) or {}), False
    if cells.empty:
        raise KinbenchError(f"{path} lists no pairs.")
    if scored and "score" not in cells:
        raise KinbenchError(f"{path} has no 'score' column. It needs first, second, label, score.")

    for name in cells.columns.intersection(["index", *FAMILIES]):
        cells[name] = parse_column(path, cells[name], plain_integer)
    pairs = cells.drop(columns=["index", "score"], errors="ignore")
    for side in FACES:
        pairs[side] = parse_column(path, cells[side], clean_path)
    if COMPANIONS in cells and cells[COMPANIONS].ne("").any():
        pairs[COMPANIONS] = parse_column(path, cells[COMPANIONS], _companions)
    pairs["label"] = _labels(path, cells, labels, kin_only)
    if "relation" in cells and cells["relation"].ne("").any():
        known = {*RELATIONS, *(tag.lower() for tag in relations)}
        pairs["relation"] = parse_column(path, cells["relation"], lambda tag: _relation(tag, known))
    if "group" in cells:
        pairs["group"], pairs["second_group"] = _groups(path, cells, race_codes)
    if "fold" in cells:
        pairs["fold"] = parse_column(path, cells["fold"], _fold)
    if "view" in cells:
        pairs["view"] = parse_column(path, cells["view"], _view)
    if scored:
        pairs["score"] = parse_numbers(path, cells["score"])
    return pairs.assign(file=str(path), line=pairs.index).reset_index(drop=True)


def _spellings(header: Collection[str]) -> Mapping[str, Sequence[str]] | None:
    """How to read a header that names two faces, or a father, a mother and a child."""
    if all(not {side, *_SPELLINGS[side]}.isdisjoint(header) for side in FACES):
        return _SPELLINGS
    if all(not set(names).isdisjoint(header) for names in _TRIPLE.values()):
        return _SPELLINGS | _TRIPLE
    return None


def _companions(cell: str) -> str:
    return "\n".join(map(clean_path, cell.split("\n")))


def _headless_table(path: Path, lines: list[str]) -> pd.DataFrame:
    values: list[str] = []
    numbers, width = [], 0
    for number, line in enumerate(lines, 1):
        cells = line.split(maxsplit=7)
        if not cells or cells[0].startswith("#"):
            continue
        if len(cells) > 4 and cells[0].isdecimal():
            del cells[0]
        if len(cells) not in (4, 5) or width not in (0, len(cells)):
            raise KinbenchError(
                f"{path}, line {number}: cannot read {line.strip()[:80]!r}. A list needs a header "
                "that names the columns first, second and label, or else rows like "
                "'[index] first second relation label [race]', all of one length."
            )
        values += cells
        width = len(cells)
        numbers.append(number)
    columns = ["first", "second", "relation", "label", "group"][:width]
    if width == 5 and values[3].lower() in ("fms", "fmd"):
        columns = ["first", COMPANIONS, "second", "relation", "label"]
    return table_of(values, columns, numbers)


def _labels(path: Path, cells: pd.DataFrame, label_file: Path | None, kin_only: bool) -> pd.Series:
    if "label" in cells:
        return parse_column(path, cells["label"], _label)
    if label_file:
        return _separate_labels(label_file, cells).set_axis(cells.index)
    if all(column in cells for column in FAMILIES):
        return cells["first_family"] == cells["second_family"]
    if kin_only:
        return pd.Series(True, cells.index)
    raise KinbenchError(f"{path} has no 'label' column. Add one: 1 for kin, 0 for non-kin.")


def _separate_labels(path: Path, pairs: pd.DataFrame) -> pd.Series:
    spellings = {"label", *_SPELLINGS["label"]}
    table = headed_table(path, read_lines(path), lambda header: not spellings.isdisjoint(header))
    if table is None or len(table) != len(pairs):
        raise KinbenchError(f"{path} needs a 'label' column with {len(pairs):,} rows, one a pair.")
    cells = pick_columns(path, table, _SPELLINGS)
    labels = parse_column(path, cells["label"], _label)
    if "index" not in cells or "index" not in pairs:
        return labels
    index = parse_column(path, cells["index"], plain_integer)
    if index.duplicated().any() or set(index) != set(pairs["index"]):
        raise KinbenchError(f"The 'index' column of {path} does not match the pair list's.")
    return labels.set_axis(index).loc[pairs["index"]]


def _label(cell: str) -> bool:
    if (label := _LABELS.get(plain_integer(cell).lower())) is None:
        raise ValueError(f"unknown label '{cell}'. Write 1 for kin and 0 for non-kin.")
    return label


def _fold(cell: str) -> int:
    if not (digits := plain_integer(cell)).isdecimal() or len(digits) > 3:
        raise ValueError(f"the fold '{cell}' is not a whole number below 1000.")
    return int(digits)


def _view(cell: str) -> str:
    if cell.lower() not in ("published", "controlled"):
        raise ValueError(f"the view '{cell}' is neither 'published' nor 'controlled'.")
    return cell.lower()


def _relation(cell: str, known: set[str]) -> str:
    tag = _RELATION_WORDS.get(re.sub(r"[ _]", "-", cell.lower()), cell.lower())
    if tag not in known and (tag := tag.replace("-", "")) not in known:
        raise ValueError(str(unknown_name("relation", cell, known)))
    return tag


def _groups(path: Path, cells: pd.DataFrame, race_codes: bool) -> tuple[pd.Series, pd.Series]:
    tags = set(cells["group"].unique())
    codes = {code for tag in tags for code in tag.split("&")}
    # In a CSV, groups called A and C are KinRace's codes only if its other marks appear too.
    if race_codes or (codes <= set(RACES) and ("AA" in codes or codes != tags)):
        second = cells.get("second_group", cells["group"])
        return (
            parse_column(path, cells["group"], lambda tag: _race(tag.split("&")[0])),
            parse_column(path, second, lambda tag: tag and _race(tag.split("&")[-1])),
        )
    sides = cells["group"], cells.get("second_group", pd.Series("", cells.index))
    spelling = {race.casefold(): race for race in RACES.values()}
    names = pd.concat(sides).value_counts().index
    if len(names) > MAX_GROUPS:
        raise KinbenchError(f"{path} has {len(names):,} groups; the limit is {MAX_GROUPS}.")
    for name in names:
        spelling.setdefault(name.casefold(), name)
    first, second = (
        parse_column(path, side, lambda name: spelling[name.casefold()]) for side in sides
    )
    return first, second


def _race(code: str) -> str:
    if code.upper() not in RACES:
        raise ValueError(f"unknown race '{code}'. KinRace's codes are {', '.join(RACES)}.")
    return RACES[code.upper()]
