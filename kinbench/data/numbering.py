"""Pair tables with numbers in place of names, so that millions of rows take little memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kinbench.data.names import origins_of
from kinbench.data.pairs import (
    COMPANIONS,
    FACES,
    FAMILIES,
    extra_columns,
    has_companions,
    side_codes,
)

# Such as `Numbered.named`.
type Conversion = Callable[[pd.DataFrame], pd.DataFrame]
_FEW_VALUES = (["group", "second_group"], ["relation"], ["subset"], ["file"], ["view"], ["role"])


@dataclass(frozen=True)
class Numbered:
    """`pairs` has what the paths say of each face in columns such as `first_photo`."""

    pairs: pd.DataFrame
    # For each numbered column, the names in the order of their numbers.
    names: Mapping[str, pd.Index]

    @classmethod
    def of(cls, pairs: pd.DataFrame) -> Numbered:
        pairs = pairs.copy(deep=False)
        by_column: dict[str, pd.Index] = {}
        # A companion is known by its name alone, so the other faces must keep theirs.
        triples = has_companions(pairs)
        for columns in _FEW_VALUES if triples else (*_FEW_VALUES, [COMPANIONS]):
            if columns[0] in pairs:
                values = sorted({each for column in columns for each in pairs[column].unique()})
                pairs[columns] = pairs[columns].astype(pd.CategoricalDtype(values))
        pairs = pairs.astype(dict.fromkeys(extra_columns(pairs), "category"))
        for sides in [FAMILIES] if triples else [FAMILIES, FACES]:
            first, second, names = side_codes(pairs, sides)
            # Numbers sort as the names do.
            number = np.argsort(order := names.argsort()).astype(np.int32)
            pairs[sides[0]], pairs[sides[1]] = number[first], number[second]
            by_column |= dict.fromkeys(sides, names.take(order))
        for field in () if triples else ("source", "photo", "person"):
            [values] = origins_of(by_column["first"], field)
            codes = (pd.factorize(values)[0] + 1) * values.astype(bool)
            codes = codes.astype(np.min_scalar_type(codes.max()))
            for side in FACES:
                pairs[f"{side}_{field}"] = codes[pairs[side]]
        return cls(pairs, by_column)

    def named(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Rows taken or made from `pairs`, as text again."""
        names = {column: names.take(rows[column]) for column, names in self.names.items()}
        return rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str")).assign(**names)
