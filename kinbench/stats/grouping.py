"""`--by`: the values of any columns of a list, in place of its groups."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from kinbench.data.pairs import EXTRA, MAX_NAME_LENGTH, MAX_NAMES, extra_columns
from kinbench.data.vocabulary import COLUMN_NAMES, column_name
from kinbench.errors import KinbenchError, unknown_name
from kinbench.result import VIEWS, Result, Views
from kinbench.stats.views import decided_pairs, describe

type By = str | Sequence[str]
_ROLES = ("group", "second_group", "relation", "subset")
# A column of numbers with more values than this is cut into quarters.
_FEW_NUMBERS = 10


def names_in(by: By) -> list[str]:
    return list(dict.fromkeys([by] if isinstance(by, str) else by))


def regrouped(pairs: pd.DataFrame, by: By) -> pd.DataFrame:
    """A pair that lacks a value in any of the columns is in no group."""
    if not (names := names_in(by)):
        return pairs
    columns = dict.fromkeys(each for name in names for each in _columns_named(name, pairs))
    values = pd.DataFrame({column: _values(pairs[column]) for column in columns})
    crossed = values.groupby(list(columns))
    groups = [" × ".join(key) * all(key) for key in crossed.size().index.to_frame().to_numpy()]
    if len(set(groups) - {""}) > MAX_NAMES or max(map(len, groups), default=0) > MAX_NAME_LENGTH:
        raise KinbenchError(
            f"--by {', '.join(names)} gives {len(set(groups)):,} groups. The limit is {MAX_NAMES}, "
            f"with names of up to {MAX_NAME_LENGTH} characters."
        )
    return pairs.assign(group=pd.Categorical(groups).take(crossed.ngroup().to_numpy()))


def grouped_by(result: Result, scores: pd.DataFrame, by: By) -> tuple[Result, pd.DataFrame]:
    """The same pairs, thresholds and controls, with the figures by group worked out anew."""
    if not names_in(by):
        return result, scores
    scores = regrouped(scores, by)
    views = {
        view: result.views[view].model_copy(update=describe(decided_pairs(scores, view)))
        for view in VIEWS
    }
    changed = {"views": Views.model_validate(views), "grouped_by": names_in(by)}
    return result.model_copy(update=changed), scores


def _columns_named(name: str, pairs: pd.DataFrame) -> list[str]:
    """A name may also be several, with commas between them."""
    key = column_name(name)
    found = [role for role in _ROLES if re.fullmatch(COLUMN_NAMES[role], key)]
    filled = [each for each in (*extra_columns(pairs), *_ROLES) if pairs[each].ne("").any()]
    if column := next((each for each in (EXTRA + key, *found) if each in filled), None):
        return [column]
    if "," in name:
        return [column for part in name.split(",") for column in _columns_named(part, pairs)]
    known = unknown_name("column for --by", name, [each.removeprefix(EXTRA) for each in filled])
    raise KinbenchError(f"{known} A column of text may have up to {MAX_NAMES} values.")


def _values(column: pd.Series) -> pd.Categorical:
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    cells = pd.Series(np.asarray(cells), dtype="str").fillna("")
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if numbers.nunique() > _FEW_NUMBERS:
        edges = np.nanquantile(numbers.to_numpy()[codes], [0.25, 0.5, 0.75])
        quarters = numbers.dropna().groupby(np.searchsorted(edges, numbers.dropna()))
        names = quarters.transform(lambda part: f"{part.min():g} to {part.max():g}")
        cells = names.reindex(cells.index).fillna(cells)
    # As with groups, letter case makes no other value.
    return pd.Categorical(cells.groupby(cells.str.casefold()).transform("min")).take(codes)
