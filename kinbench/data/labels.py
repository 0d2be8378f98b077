"""Where a list's labels come from. They are never guessed."""

from pathlib import Path

import numpy as np
import pandas as pd

from kinbench.data.columns import Columns, is_label
from kinbench.data.delimited import HEAD_LINES, parse_column, plain_integer, read_rows, under_header
from kinbench.data.names import origins_of
from kinbench.data.pairs import FACES, FAMILIES, side_codes
from kinbench.data.vocabulary import COLUMN_NAMES, LABELS, column_name, hyphenated
from kinbench.errors import KinbenchError
from kinbench.progress import say

# A list of kin pairs may have this share of rows that join two families, by marriage.
_IN_LAWS = 0.1


def labels_of(
    columns: Columns, pairs: pd.DataFrame, file: Path | None, kin_only: bool
) -> pd.Series:
    source = columns.source
    if "label" in columns:
        labels = _parsed(source, columns["label"])
        if "score" in pairs and columns.name_of("label") in ("decision", "match"):
            score = pairs["score"]
            if (
                score[labels].min() > score[~labels].max()
                or score[labels].max() < score[~labels].min()
            ):
                raise columns.unsettled(
                    "seems to have a model's decisions, and no labels.", "label"
                )
        return labels
    if file:
        return _from_file(file, columns).set_axis(pairs.index)
    # Unless the user has said that there are no labels, they may be under an unknown name.
    if "score" not in pairs and ("label" in columns.roles or not columns.unused(is_label)):
        if {"fid_1", "fid_2"} <= set(columns.names) and set(FAMILIES) <= set(pairs):
            say(
                f"{source} has no labels, so as in RFIW, kin are the rows whose fid1 is their fid2."
            )
            return pairs["first_family"] == pairs["second_family"]
        if _could_be_all_kin(pairs, expected=kin_only):
            say(f"{source} has no labels, so it is read as a list of kin pairs.")
            return pd.Series(True, pairs.index)
    raise columns.unsettled(
        "has no labels: it needs a 'label' column, with 1 for kin and 0 for non-kin.", "label"
    )


def _parsed(source: object, column: pd.Series) -> pd.Series:
    def label(cell: str) -> bool:
        if not is_label(cell) or (cell == "-1" and column.isin(["0", "0.0"]).any()):
            raise ValueError(f"unknown label '{cell}'. Write 1 for kin and 0 for non-kin.")
        return LABELS[hyphenated(plain_integer(cell))]

    return parse_column(source, column, label)


def _could_be_all_kin(pairs: pd.DataFrame, *, expected: bool) -> bool:
    """Whether the families show that it is or, where kin are expected, nothing shows otherwise."""
    first, second, names = side_codes(pairs)
    source, family = origins_of(names, "source", "family")
    if set(FAMILIES) <= set(pairs):
        return pairs["first_family"].ne(pairs["second_family"]).mean() <= _IN_LAWS
    if family.all():
        return np.mean(family[first] != family[second]) <= _IN_LAWS
    # Competitions hide the labels of FIW's anonymous faces.
    if not expected or "FIW" in source[family == ""]:
        return False
    folders = [pairs[side].str.replace("/?[^/]*$", "", regex=True) for side in FACES]
    tops = [each.str.replace("/[^/]*$", "", regex=True) for each in folders]
    return not any(_IN_LAWS < one.ne(other).mean() < 1 - _IN_LAWS for one, other in (folders, tops))


def _from_file(path: Path, listed: Columns) -> pd.Series:
    rows = read_rows(path)
    head = rows.head(HEAD_LINES).map(column_name)
    named = head.apply(lambda cells: cells.str.fullmatch(COLUMN_NAMES["label"])).any(axis=1)
    table = under_header(path, rows, named.idxmax()).rename(columns=column_name)
    found = table.columns[table.columns.str.fullmatch(COLUMN_NAMES["label"])]
    if len(found) != 1 or len(table) != len(listed.table):
        raise KinbenchError(
            f"{path} needs a 'label' column with {len(listed.table):,} rows, one a pair."
        )
    labels = _parsed(path, table[found[0]])
    if "index" not in table or "index" not in listed:
        return labels
    index, wanted = (parse_column(path, each["index"], plain_integer) for each in (table, listed))
    if index.duplicated().any() or set(index) != set(wanted):
        raise KinbenchError(f"The 'index' column of {path} does not match the pair list's.")
    return labels.set_axis(index).loc[wanted]
