"""Reads every pair list, score file and DataFrame, and makes it a pair table."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from kinbench.data.columns import Columns, is_number
from kinbench.data.delimited import (
    parse_column,
    parse_numbers,
    plain_integer,
    read_rows,
    rows_of,
)
from kinbench.data.labels import labels_of
from kinbench.data.names import clean_path
from kinbench.data.pairs import COMPANIONS, EXTRA, FACES, FAMILIES, MAX_NAMES, RELATIONS, pair_table
from kinbench.data.vocabulary import (
    RACES,
    RELATION_WORDS,
    RELATIONS_BY_CHILD_GENDER,
    hyphenated,
    plain_text,
)
from kinbench.errors import unknown_name
from kinbench.progress import say

type PairList = str | Path | pd.DataFrame
MAX_EXTRA_COLUMNS = 50
# What `clean_path` might change: anything but parts of plain ASCII between single slashes.
_CLEAN_PATH = r"[\w-][\w. -]*(/[\w-][\w. -]*)*".replace(r"\w", "A-Za-z0-9_")


def read_pairs(
    pairs: PairList,
    *,
    columns: Mapping[str, str] | None = None,
    labels: Path | None = None,
    kin_only: bool = False,
    relations: Collection[str] = (),
    scored: bool = False,
) -> pd.DataFrame:
    """Read a list of pairs into a pair table. docs/lists.md describes what is accepted.

    Args:
        pairs: A file or a DataFrame.
        columns: For a role, the column that has it, such as `{"label": "truth"}`.
        labels: A separate file that holds the labels.
        kin_only: Whether a list without labels is expected to hold kin pairs alone.
        relations: Relation tags to accept beside the usual ones.
        scored: Whether the list must have a `score` column.

    Example:
        >>> import pandas as pd
        >>> listed = pd.DataFrame({"img1": ["a.jpg"], "img2": ["b.jpg"], "is_kin": ["yes"]})
        >>> kinbench.read_pairs(listed)[["first", "second", "label"]].values.tolist()
        [['a.jpg', 'b.jpg', True]]
    """
    return pair_table(parse_pairs(pairs, columns or {}, labels, kin_only, relations, scored))


def parse_pairs(
    listed: PairList,
    given: Mapping[str, str],
    labels: Path | None,
    kin_only: bool,
    relations: Collection[str],
    scored: bool = False,
) -> pd.DataFrame:
    """Only the columns that the list has."""
    columns = _columns_of(listed, given)
    source, tags = (
        columns.source,
        {hyphenated(tag): tag.lower() for tag in (*RELATIONS, *relations)},
    )
    columns.assign(partial(_tag, tags=tags), scored=scored)
    if scored and "score" not in columns:
        raise columns.unsettled("has no 'score' column.", "score")
    parsers: dict[str, Callable[[str], object]] = {
        **dict.fromkeys((*FAMILIES, "subset"), _name),
        COMPANIONS: _path_lines,
        "relation": partial(_relation, tags=tags),
        "fold": _fold,
        "view": _view,
    }
    pairs = pd.DataFrame({side: _paths(source, columns[side]) for side in FACES})
    for role, parse in parsers.items():
        if role in columns and columns[role].ne("").any():
            pairs[role] = parse_column(source, columns[role], parse)
    if COMPANIONS in pairs and columns.name_of(COMPANIONS) != COMPANIONS:
        # Every triple has its mother.
        _paths(source, columns[COMPANIONS])
        columns.assign_by_name("relation", "child_(gender|sex)", _by_child_gender)
        if "relation" in columns and "relation" not in pairs:
            pairs["relation"] = parse_column(source, columns["relation"], _by_child_gender)
    if scored:
        pairs["score"] = parse_numbers(source, columns["score"])
    pairs["label"] = labels_of(columns, pairs, labels, kin_only)
    pairs = pairs.assign(**_groups(columns))
    unused = [at for at in columns.unused() if at or columns.names[at] not in ("", "unnamed_0")]
    if unused:
        say(f"{source}: except for --by, these columns were not used: {columns.titles(unused)}.")
        pairs = pairs.assign(**_extras(columns, unused))
    return pairs.assign(file=str(source), line=pairs.index).reset_index(drop=True)


def read_unlabelled(
    listed: PairList, *, columns: Mapping[str, str] | None = None, scored: bool = False
) -> pd.DataFrame:
    """Only the faces, the `line`, any `index`, and if `scored` the score. Labels are ignored."""
    found = _columns_of(listed, {"label": "", **(columns or {})})
    found.assign(partial(_tag, tags=dict(zip(RELATIONS, RELATIONS, strict=True))), scored=scored)
    if scored and "score" not in found:
        raise found.unsettled("has no 'score' column.", "score")
    pairs = pd.DataFrame({side: _paths(found.source, found[side]) for side in FACES})
    if COMPANIONS in found:
        pairs[COMPANIONS] = parse_column(found.source, found[COMPANIONS], _path_lines)
    if "index" in found:
        pairs["index"] = found["index"]
    if scored:
        pairs["score"] = parse_numbers(found.source, found["score"])
    return pairs.assign(file=str(found.source), line=pairs.index).reset_index(drop=True)


def _columns_of(listed: PairList, given: Mapping[str, str]) -> Columns:
    if isinstance(listed, pd.DataFrame):
        return Columns("The table", rows_of(listed), given)
    return Columns(path := Path(listed).expanduser(), read_rows(path), given)


def _path_lines(cell: str) -> str:
    return "\n".join(map(clean_path, cell.splitlines()))


def _extras(columns: Columns, unused: list[int]) -> dict[str, pd.Series]:
    """The further columns that could be a grouping: numbers, or a few words."""
    extras: dict[str, pd.Series] = {}
    numeric = columns.unused(is_number)
    for at in unused:
        cells, name = columns.table.iloc[:, at], columns.names[at].removeprefix(EXTRA)
        name = EXTRA + (name if name and EXTRA + name not in extras else str(at + 1))
        if len(extras) == MAX_EXTRA_COLUMNS:
            break
        if cells.nunique() <= MAX_NAMES + 1:
            extras[name] = parse_column(columns.source, cells, _name)
        elif at in numeric:
            extras[name] = cells
    return extras


def _paths(source: object, column: pd.Series) -> pd.Series:
    if (clean := column.str.fullmatch(_CLEAN_PATH)).all():
        return column
    return column.where(clean, parse_column(source, column[~clean], clean_path))


def _name(cell: str) -> str:
    return plain_integer(plain_text(cell))


def _fold(cell: str) -> int:
    if not (digits := plain_integer(cell)).isdecimal() or len(digits) > 3:
        raise ValueError(f"the fold '{cell}' is not a whole number below 1000.")
    return int(digits)


def _view(cell: str) -> str:
    if cell.lower() not in ("published", "controlled"):
        raise ValueError(f"the view '{cell}' is neither 'published' nor 'controlled'.")
    return cell.lower()


def _tag(cell: str, tags: Mapping[str, str]) -> str | None:
    words = hyphenated(cell)
    return RELATION_WORDS.get(words) or tags.get(words) or tags.get(words.replace("-", ""))


def _relation(cell: str, tags: Mapping[str, str]) -> str:
    if not cell:
        raise ValueError("the relation is missing. Give every row one, non-kin rows too.")
    if (tag := _tag(cell, tags)) is None:
        known = unknown_name("relation", cell, tags.values())
        raise ValueError(f"{known} Declare others with --relation, or as `relations` in the TOML.")
    return tag


def _by_child_gender(cell: str) -> str:
    return RELATIONS_BY_CHILD_GENDER.get(cell.lower(), "")


def _groups(columns: Columns) -> dict[str, pd.Series]:
    source = columns.source
    roles = [role for role in ("group", "second_group") if role in columns]
    sides = {role: parse_column(source, columns[role], _name) for role in roles}
    names = (
        pd.concat(sides.values()).value_counts().index.drop("", errors="ignore") if sides else []
    )
    codes = {code for name in names for code in re.split(r"\s*&\s*", name.upper())}
    # Under a header, groups called A and C are KinRace's codes only if its other marks appear too.
    marked = not columns.has_header or "AA" in codes or any("&" in name for name in names)
    if (
        "group" in sides
        and marked
        and codes & set(RACES)
        and (codes <= set(RACES) or not columns.has_header)
    ):
        second = sides.get("second_group", sides["group"])
        return {
            "group": parse_column(source, sides["group"], partial(_race, side=0)),
            "second_group": parse_column(source, second, partial(_race, side=-1)),
        }
    spelling = {race.casefold(): race for race in ("", *RACES.values())}
    for name in names:
        spelling.setdefault(name.casefold(), name)
    return {
        role: parse_column(source, side, lambda name: spelling[name.casefold()])
        for role, side in sides.items()
    }


def _race(cell: str, side: int) -> str:
    code = cell.split("&")[side].strip().upper()
    if code and code not in RACES:
        raise ValueError(f"unknown race '{cell}'. KinRace's codes are {', '.join(RACES)}.")
    return RACES.get(code, "")
