"""Properties of the samplers."""

from itertools import islice, product

import numpy as np
import pandas as pd
from hypothesis import given, strategies as st

from kinbench import KinPairs, PersonPairs, SingleFaces, TrainingSet, pair_table

photo_counts = st.lists(st.integers(1, 3), min_size=2, max_size=9)
seeds = st.integers(0, 99)


def families(photos):
    """Members 1 and 2 are spouses, and 3 is their son."""
    rows = [
        (
            f"F{family:04}/MID{parent}/P{family}{parent}{a}_face0.jpg",
            f"F{family:04}/MID3/P{family}3{b}_face0.jpg",
            tag,
        )
        for family, count in enumerate(photos)
        for parent, tag in ((1, "fs"), (2, "ms"))
        for a, b in product(range(count), repeat=2)
    ]
    return pair_table(
        pd.DataFrame(rows, columns=["first", "second", "relation"]).assign(label=True)
    )


def draws(sampler, training, seed, count=30):
    return list(islice(sampler.draws(training, np.random.default_rng(seed)), count))


@given(photo_counts, st.integers(2, 12), seeds, st.sampled_from([KinPairs, PersonPairs]))
def test_contrastive_batches_hold_true_kin_of_distinct_families(photos, size, seed, sampler):
    training = TrainingSet.of(families(photos))
    drawn = draws(sampler(size), training, seed)
    for draw in drawn:
        first, second = (
            [training.names[face].split("/") for face in side] for side in np.split(draw.faces, 2)
        )
        assert len({name[0] for name in first}) == len(first) == min(size, len(photos))
        assert all(
            a[0] == b[0] and a[1] != "MID3" and b[1] == "MID3"
            for a, b in zip(first, second, strict=True)
        )
    assert np.array_equal(
        [each.faces for each in drawn],
        [each.faces for each in draws(sampler(size), training, seed)],
    )


@given(photo_counts, seeds, st.sampled_from([KinPairs, PersonPairs]))
def test_same_group_batches_come_from_each_group_that_has_two_families(photos, seed, sampler):
    pairs = families([2, 2, 2, 2, 1, *photos])
    number = pairs["first"].str[1:5].astype(int)
    group = np.where(number == 4, "lone", np.where(number % 2, "odd", "even"))
    training = TrainingSet.of(pairs.assign(group=group, second_group=group))
    drawn = draws(sampler(3, same_group=True), training, seed, 100)
    assert {(*set(training.group[draw.faces]),) for draw in drawn} == {(0,), (2,)}
    assert all(len(set(training.family[draw.faces])) == len(draw.kin) > 1 for draw in drawn)


@given(photo_counts, st.integers(2, 6), seeds)
def test_people_show_their_least_seen_face_and_non_kin_cross_families(photos, size, seed):
    training = TrainingSet.of(families(photos))
    seen = np.zeros(len(training.names))
    for draw in draws(PersonPairs(size, non_kin=True), training, seed):
        first, second = np.split(training.family[draw.faces], 2)
        assert np.array_equal(first == second, draw.kin) and draw.kin.mean() == 0.5
        np.add.at(seen, draw.faces, 1)
        assert all(np.ptp(seen[training.person == person]) <= 1 for person in set(training.person))


@given(photo_counts, st.integers(1, 7), seeds)
def test_single_faces_come_in_whole_passes(photos, size, seed):
    training = TrainingSet.of(families(photos))
    stream = np.concatenate([draw.faces for draw in draws(SingleFaces(size), training, seed, 100)])
    assert sorted(stream[: len(training.names)]) == list(range(len(training.names)))
