"""The families with most errors, which show when one family is a group's whole gap."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from kinbench.stats.cells import rows_by

SHOWN = 10


class FamilyErrors(NamedTuple):
    """A pair counts under its first face's family, as it does under that face's group."""

    # A row of the table that has this family first.
    row: int
    group: str
    pairs: int
    false_matches: int
    false_non_matches: int
    share_of_group_errors: float
    # The group's FMR and FNMR, with this family and without it.
    rates: list[float | None]
    rates_without: list[float | None]


def families_with_most_errors(decided: pd.DataFrame) -> list[FamilyErrors]:
    """The family with most errors in each group, and others up to ten, by their errors."""
    label, wrong = decided["label"].to_numpy(), decided["wrong"].to_numpy()
    groups = rows_by(decided["group"]) or {"": np.arange(len(decided))}
    leading, others = [], []
    for group, rows in groups.items():
        family = pd.factorize(decided["first_family"].take(rows))[0]
        # For each family, its non-kin and kin pairs, and its errors on them.
        pairs, errors = (
            np.array([np.bincount(family, counted & side) for side in (~label[rows], label[rows])])
            for counted in (True, wrong[rows])
        )
        worst = np.argsort(-errors.sum(0), kind="stable")[:SHOWN]
        found = [
            FamilyErrors(
                int(rows[np.argmax(family == each)]),
                group,
                int(pairs[:, each].sum()),
                int(errors[0, each]),
                int(errors[1, each]),
                errors[:, each].sum() / errors.sum(),
                _rates(errors.sum(1), pairs.sum(1)),
                _rates(errors.sum(1) - errors[:, each], pairs.sum(1) - pairs[:, each]),
            )
            for each in worst
            if errors[:, each].any()
        ]
        leading += found[:1]
        others += found[1:]
    return _by_errors(leading + _by_errors(others)[: max(SHOWN - len(leading), 0)])


def _rates(errors: np.ndarray, pairs: np.ndarray) -> list[float | None]:
    return [wrong / count if count else None for wrong, count in zip(errors, pairs, strict=True)]


def _by_errors(families: list[FamilyErrors]) -> list[FamilyErrors]:
    return sorted(families, key=lambda each: -each.false_matches - each.false_non_matches)
