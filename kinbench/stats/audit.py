"""The flaws of pair lists, counted."""

import numpy as np
import pandas as pd

from kinbench.data.flaws import contradictions, shared
from kinbench.data.names import person_codes
from kinbench.data.pairs import (
    FACES,
    FAMILIES,
    face_origins,
    links_of,
    share_origin,
    unordered_keys,
)
from kinbench.result import Control, Record
from kinbench.stats.cells import clusters_of, rows_by
from kinbench.stats.clusters import ENOUGH_FAMILIES

_EXAMPLES = 5


class RowOrder(Record):
    """How well a row's position, or the row before it, gives away its label."""

    best_cut_accuracy: float | None
    same_as_previous: float | None
    leaks: bool


class GroupSize(Record):
    pairs: int
    families: int
    effective_families: float
    largest_family_share: float | None
    too_few_families: bool


class ListAudit(Record):
    pairs: int
    kin_pairs: int
    faces: int
    families: int
    duplicate_pairs: int
    contradictory_pairs: int
    contradictory_lines: list[int]
    same_photo_kin_pairs: int
    same_family_non_kin_pairs: int
    # Non-kin pairs of two people whom other rows call kin.
    related_non_kin_pairs: int
    cross_group_non_kin_pairs: int
    row_order: RowOrder
    groups: dict[str, GroupSize]


class Overlap(Record):
    between: tuple[str, str]
    families: int
    faces: int
    examples: list[str]


class Audit(Record):
    subject: str
    standing: str | None
    notes: list[str]
    # On the test pairs as listed, and on the controlled view made from them.
    controls: dict[str, Control]
    controlled_controls: dict[str, Control]
    lists: dict[str, ListAudit]
    overlaps: list[Overlap]


def overlap_of(tables: dict[str, pd.DataFrame], roles: tuple[str, str]) -> Overlap:
    families, faces = (
        shared(tables[roles[0]], tables[roles[1]], columns) for columns in (FAMILIES, FACES)
    )
    return Overlap(
        between=roles,
        families=len(families),
        faces=len(faces),
        examples=(families or faces)[:_EXAMPLES],
    )


def audit_list(pairs: pd.DataFrame, groups: pd.Series) -> ListAudit:
    label, keys = pairs["label"].to_numpy(), unordered_keys(pairs)
    links = links_of(pairs)
    person = person_codes(face_origins(pairs, links, "person"))
    people = pd.DataFrame({"first": person[links.first], "second": person[links.second]})[
        : len(pairs)
    ]
    people_keys, contradictory = unordered_keys(people), contradictions(pairs)
    labelled = pairs["group"].ne("") & pairs["second_group"].ne("")
    return ListAudit(
        pairs=len(pairs),
        kin_pairs=label.sum(),
        faces=len(links.names),
        families=clusters_of(pairs).families,
        duplicate_pairs=len(keys) - len(np.unique(keys * 2 + label)),
        contradictory_pairs=len(contradictory) // 2,
        contradictory_lines=contradictory["line"].tolist()[: 2 * _EXAMPLES],
        same_photo_kin_pairs=(share_origin(pairs, "photo") & label).sum(),
        same_family_non_kin_pairs=(pairs["first_family"].eq(pairs["second_family"]) & ~label).sum(),
        related_non_kin_pairs=np.isin(people_keys[~label], people_keys[label]).sum(),
        cross_group_non_kin_pairs=(
            labelled & pairs["group"].ne(pairs["second_group"]) & ~label
        ).sum(),
        row_order=_row_order(label),
        groups={name: _group_size(pairs.take(rows)) for name, rows in rows_by(groups).items()},
    )


def _row_order(label: np.ndarray) -> RowOrder:
    share, count = label.mean(), len(label)
    if share in (0, 1):
        return RowOrder(best_cut_accuracy=None, same_as_previous=None, leaks=False)
    kin_first = (np.append(0, np.where(label, 1, -1).cumsum()) + (~label).sum()) / count
    cut = max(kin_first.max(), 1 - kin_first.min())
    repeats = (label[1:] == label[:-1]).mean()
    chance = 2 / np.sqrt(count)
    leaks = (
        cut > max(share, 1 - share) + chance or abs(repeats - share**2 - (1 - share) ** 2) > chance
    )
    return RowOrder(best_cut_accuracy=cut, same_as_previous=repeats, leaks=bool(leaks))


def _group_size(pairs: pd.DataFrame) -> GroupSize:
    clusters = clusters_of(pairs)
    kin = np.bincount(clusters.first[clusters.label])
    return GroupSize(
        pairs=len(pairs),
        families=clusters.families,
        effective_families=clusters.effective_families,
        largest_family_share=kin.max() / kin.sum() if kin.any() else None,
        too_few_families=clusters.effective_families < ENOUGH_FAMILIES,
    )
