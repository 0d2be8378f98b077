"""Samplers choose the faces of each training batch. Each is endless and fixed by its seed."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from kinbench.data.names import origins_of, person_codes
from kinbench.data.pairs import side_codes
from kinbench.errors import KinbenchError

NO_GROUP = -100  # What torch's cross-entropy ignores.


@dataclass(frozen=True)
class TrainingSet:
    """The training data as a sampler sees it. The faces are numbered from 0.

    Attributes:
        first: For each kin pair, the number of its first face.
        second: For each kin pair, the number of its second face.
        names: For each face, its name in the lists.
        family: For each face, the number of its family.
        person: For each face, the number of the person whom it shows.
        group: For each face, the number of its group, or −100 if it has none.
    """

    first: np.ndarray
    second: np.ndarray
    names: list[str]
    family: np.ndarray
    person: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, pairs: pd.DataFrame) -> TrainingSet:
        """Number the faces of a pair table's kin pairs."""
        kin = pairs[pairs["label"]]
        first, second, names = side_codes(kin)

        def by_face(first_column: str, second_column: str) -> np.ndarray:
            values = np.full(len(names), "", dtype=object)
            values[second], values[first] = kin[second_column], kin[first_column]
            return values

        groups = by_face("group", "second_group")
        group = np.full(len(names), NO_GROUP)
        group[groups != ""] = pd.factorize(groups[groups != ""], sort=True)[0]
        family = pd.factorize(by_face("first_family", "second_family"))[0]
        return cls(
            first, second, names.tolist(), family, person_codes(*origins_of(names, "person")), group
        )

    def whole_families(
        self, random: np.random.Generator, *, faces: int | None, per_person: int | None
    ) -> np.ndarray:
        """Face numbers, family by family, so that a short budget sees what varies within one."""
        chosen = random.permutation(len(self.names))
        if per_person:
            person = self.person[chosen]
            chosen = chosen[pd.Series(person).groupby(person).cumcount() < per_person]
        turn = random.permutation(self.family.max() + 1)
        return chosen[np.argsort(turn[self.family[chosen]], kind="stable")][:faces]

    def pairs_among(self, faces: np.ndarray) -> np.ndarray:
        """The kin pairs of these faces, as N×2 places in `faces`."""
        place = np.full(len(self.names), -1)
        place[faces] = np.arange(len(faces))
        pairs = np.stack([place[self.first], place[self.second]], axis=1)
        return pairs[(pairs >= 0).all(1)]


class Draw(NamedTuple):
    """The faces that a sampler has chosen for one batch.

    Attributes:
        faces: The faces' numbers. For N pairs, the N first faces come before the N second ones.
        kin: For each pair, whether it is kin. It is empty for a batch of single faces.
    """

    faces: np.ndarray
    kin: np.ndarray


class Sampler(ABC):
    """Chooses the faces of each training batch. To write your own, override `draws`."""

    @abstractmethod
    def draws(self, training: TrainingSet, random: np.random.Generator) -> Iterator[Draw]:
        """Yield a `Draw` for each batch, without end.

        A compiled training step is compiled anew for each size of batch, so keep to a few sizes.

        Args:
            training: The faces and kin pairs to choose from.
            random: A seeded generator. Use no other, so that a resumed run sees the same batches.
        """


@dataclass(frozen=True)
class SingleFaces(Sampler):
    """Batches of single faces, in shuffled passes. Families with more faces appear more often.

    Args:
        faces: The number of faces in a batch.
    """

    faces: int

    def draws(self, training: TrainingSet, random: np.random.Generator) -> Iterator[Draw]:
        stream = _shuffled_forever(len(training.names), random)
        while True:
            yield Draw(np.fromiter(stream, int, self.faces), np.zeros(0, bool))


@dataclass(frozen=True)
class KinPairs(Sampler):
    """Batches of listed kin pairs, in shuffled passes. No two pairs of a batch share a family.

    Args:
        pairs: The number of pairs in a batch. A batch is smaller if there are fewer families.
        same_group: Whether each batch comes from one group, so that race cannot tell a relative
            from the rest of the batch. Faces with no group count as one group.

    Example:
        >>> import numpy as np
        >>> table = kinbench.pair_table({"first": ["a", "c"], "second": ["b", "d"], "label": True})
        >>> training = kinbench.TrainingSet.of(table)
        >>> draw = next(kinbench.KinPairs(2).draws(training, np.random.default_rng(0)))
        >>> len(draw.faces), draw.kin.tolist()
        (4, [True, True])
    """

    pairs: int
    same_group: bool = False

    def draws(self, training: TrainingSet, random: np.random.Generator) -> Iterator[Draw]:
        for rows in _distinct_families(
            training, training.first, self.pairs, self.same_group, random
        ):
            faces = np.concatenate([training.first[rows], training.second[rows]])
            yield Draw(faces, np.ones(len(rows), bool))


@dataclass(frozen=True)
class PersonPairs(Sampler):
    """Batches of pairs of relatives, in which each person is shown by their least-seen face.

    A person with many photographs is drawn no more often than a person with few. No two kin pairs
    of a batch share a family.

    Args:
        pairs: The number of kin pairs in a batch. A batch is smaller if there are fewer families.
        non_kin: Whether to add as many non-kin pairs, which join the same people across families.
        same_group: Whether each batch comes from one group.
    """

    pairs: int
    non_kin: bool = False
    same_group: bool = False

    def draws(self, training: TrainingSet, random: np.random.Generator) -> Iterator[Draw]:
        person = training.person
        people = np.stack([person[training.first], person[training.second]], axis=1)
        one_row_each = np.unique(people, axis=0, return_index=True)[1]
        first, second = training.first[one_row_each], training.second[one_row_each]
        turns: dict[int, deque[int]] = {}
        for face in random.permutation(len(person)).tolist():
            turns.setdefault(person[face], deque()).append(face)

        def least_seen(face: int) -> int:
            turn = turns[person[face]]
            turn.rotate()
            return turn[0]

        for rows in _distinct_families(training, first, self.pairs, self.same_group, random):
            left, right = first[rows], second[rows]
            if self.non_kin:
                left, right = np.tile(left, 2), np.concatenate([right, np.roll(right, 1)])
            faces = np.array([least_seen(face) for face in chain(left, right)])
            yield Draw(faces, np.arange(len(left)) < len(rows))


def _shuffled_forever(count: int, random: np.random.Generator) -> Iterator[int]:
    while True:
        yield from random.permutation(count).tolist()


def _distinct_families(
    training: TrainingSet,
    first: np.ndarray,
    size: int,
    same_group: bool,
    random: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Batches of rows of `first`: `size` of them, or one from every family if there are fewer."""
    family = _joined_families(training)[first]
    group = training.group[first] if same_group else np.zeros(len(first))
    pools = [
        (len(rows), _one_from_each(rows, family[rows], size, random))
        for rows in (np.flatnonzero(group == each) for each in np.unique(group))
        if np.ptp(family[rows])
    ]
    if not pools:
        whose = " of one group" if same_group else ""
        raise KinbenchError(f"Training needs kin pairs from at least two families{whose}.")
    sizes, batches = zip(*pools, strict=True)
    while True:
        yield next(batches[random.choice(len(pools), p=np.divide(sizes, sum(sizes)))])


def _one_from_each(
    rows: np.ndarray, family: np.ndarray, size: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    order = np.argsort(family, kind="stable")
    members = np.split(rows[order], np.flatnonzero(np.diff(family[order])) + 1)
    sizes = np.array([len(each) for each in members])
    streams = [_shuffled_forever(len(each), random) for each in members]
    while True:
        # Families in the order that a shuffled list would first meet them.
        met = np.argsort(random.exponential(size=len(sizes)) / sizes)[:size]
        yield np.array([members[index][next(streams[index])] for index in met])


def _joined_families(training: TrainingSet) -> np.ndarray:
    """Each face's family, counting two families as one where a kin pair joins them."""
    one, other = training.family[training.first], training.family[training.second]
    family = training.family.copy()
    for face, relative in zip(
        training.first[one != other], training.second[one != other], strict=True
    ):
        family[family == family[relative]] = family[face]
    return family
