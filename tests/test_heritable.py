from collections import Counter
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal

import kinbench
from helpers import TINY, write_kinrace, write_teamcnu
from kinbench import KinbenchError, Labels, TrainingSet
from kinbench.backbones.layers import Pixels
from kinbench.engine.device import Device
from kinbench.stats.roc import Roc
from kinbench_baselines.heritable import Heritable
from kinbench_baselines.heritable_map import HeritableMap, family_covariance, heritable_directions
from workloads import scorer, stored, write_faces


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_the_family_covariance_equals_a_loop_over_pairs_of_people():
    family = torch.tensor([0, 0, 0, 0, 4, 4, 4, 7, 7])
    person = torch.tensor([0, 0, 1, 2, 3, 5, 5, 6, 6])
    faces = torch.randn(9, 3, dtype=torch.float64)
    products, weights = [], []
    for people in ([0, 1, 2], [3, 5]):
        for one, other in permutations(people, 2):
            products.append(faces[person == one].mean(0).outer(faces[person == other].mean(0)))
            weights.append(len(people) ** -1.5)
    expected = np.average(products, axis=0, weights=weights)
    np.testing.assert_allclose(family_covariance(faces, family, person), expected)
    with pytest.raises(KinbenchError, match="two people"):
        family_covariance(faces[7:], family[7:], person[7:])


def test_the_dot_product_is_the_cross_term_of_the_log_likelihood_ratio():
    shared, own = (each @ each.T for each in torch.randn(2, 4, 9, dtype=torch.float64))
    total = shared + own
    kin = multivariate_normal(cov=torch.kron(torch.eye(2), own) + shared.repeat(2, 2))
    directions = heritable_directions(total, shared, within=0, between=0)
    a, b = torch.randn(2, 4, dtype=torch.float64)
    # The terms in a alone and in b alone do not change with b's sign.
    cross_term = (kin.logpdf(torch.cat([a, b])) - kin.logpdf(torch.cat([a, -b]))) / 2
    assert float((a @ directions) @ (b @ directions)) == pytest.approx(cross_term)


def families(count):
    """Four people each. Values 0–3 are inherited, 4 is the group's, and the rest are noise."""
    family = torch.arange(count).repeat_interleave(4)
    faces = torch.randn(4 * count, 40)
    faces[:, :4] += 1.5 * torch.randn(count, 4)[family]
    faces[:, 4] += 6 * (family % 2)
    return faces, Labels(family, torch.arange(4 * count), family % 2)


@pytest.mark.parametrize("directions", [12, 40])
def test_the_map_finds_what_is_inherited_and_drops_the_group(directions):
    faces = families(400)[0]
    similarity = {}
    for remove_groups in (False, True):
        mapping = HeritableMap(40, directions)
        mapping.fit(*families(400), 0.1, 0.1, remove_groups)
        unit = torch.nn.functional.normalize(mapping(faces))
        similarity[remove_groups] = unit @ unit.T
    plain = torch.cosine_similarity(faces[:, None], faces[None], dim=2)
    label = np.repeat([True, False], 400)

    def auc(scores, offset, other_offset):
        pairs = (scores.roll(-each, 1).diagonal()[::4] for each in (offset, other_offset))
        return Roc.of(label, torch.cat(list(pairs)).numpy()).auc

    relative, other_group, same_group = 1, 4, 8
    assert auc(similarity[True], relative, same_group) > auc(plain, relative, same_group) + 0.05
    assert auc(similarity[False], same_group, other_group) > 0.9
    assert auc(similarity[True], same_group, other_group) == pytest.approx(0.5, abs=0.06)


def test_a_short_budget_takes_whole_families_and_few_faces_of_each_person():
    rows = [
        [f"F{family:04}/MID{member}/P{family}{member}{n}_face0.jpg" for member in (1, 2)]
        for family in range(10)
        for n in range(5)
    ]
    pairs = kinbench.pair_table(pd.DataFrame(rows, columns=["first", "second"]).assign(label=True))
    training = TrainingSet.of(pairs)
    chosen = training.whole_families(np.random.default_rng(0), faces=12, per_person=2)
    assert len(set(chosen)) == 12
    assert np.unique(training.person[chosen], return_counts=True)[1].tolist() == [2] * 6
    assert len(set(training.family[chosen])) == 3


def test_inner_maps_are_the_last_blocks_of_their_resolutions():
    backbone, faces = kinbench.load_backbone("random:iresnet18"), torch.rand(2, 3, 112, 112) * 255
    torch.testing.assert_close(backbone.with_inner_map(faces, 0), tuple(backbone(faces)))
    torch.testing.assert_close(backbone.with_inner_map(faces, 1)[1], backbone.trunk[:-2](faces))
    with pytest.raises(KinbenchError, match="it has 4 levels"):
        backbone.with_inner_map(faces, 4)


@pytest.mark.parametrize("layers", [0, 5, 7])
def test_the_scorers_inner_maps_are_the_backbones(tmp_path, layers):
    files = write_faces(tmp_path, 3)
    ours = scorer("cosine", "random:tiny", stored(files, Device.choose("cpu", "float32")))
    backbone, numbers = ours.method.backbone, np.arange(3)
    ours.freeze_stem(layers)

    def both_levels(faces):
        parts = (part for level in (0, 1) for part in backbone.with_inner_map(faces, level))
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    expected = both_levels(ours.faces.take(numbers))
    torch.testing.assert_close(ours.encode(numbers, both_levels), expected)


@pytest.mark.parametrize(
    "method, settings", [("cosine", {}), ("heritable", {"ignore_style": False})]
)
def test_folds_share_one_pass_of_each_face(tmp_path, monkeypatch, method, settings):
    root, passes, forward = write_kinrace(tmp_path / "data"), Counter(), Pixels.forward

    def counted(self, faces):
        passes.update({face.numpy().tobytes() for face in faces if face.any()})
        return forward(self, faces)

    monkeypatch.setattr(Pixels, "forward", counted)
    pairs = kinbench.read_pairs(next(root.rglob("*_train.txt")))
    pairs[["first", "second", "label"]].to_csv(root / "pairs.csv")
    (root / "folds.toml").write_text('[lists]\npairs = "pairs.csv"\n')
    kinbench.run(root / "folds.toml", method, settings=settings, out=tmp_path / "runs", **TINY)
    assert len(passes) >= 48
    assert set(passes.values()) == {1}


@pytest.mark.parametrize("settings, fits", [({}, 2), ({"level": "none"}, 1)])
def test_it_needs_no_race_labels(tmp_path, settings, fits):
    options = {"data": write_teamcnu(tmp_path / "data"), "out": tmp_path / "runs", **TINY}
    assert kinbench.run("fiw", "heritable", settings=settings, **options)[0].training.steps == fits


def fitted(**settings):
    """On made-up features: an embedding of 64 values, and an inner map of 512."""
    method = Heritable(kinbench.load_backbone("random:tiny"), Heritable.Config(**settings), None)
    faces, labels = families(400)
    method.fit(torch.cat([torch.randn(1600, 536), faces], dim=1), labels)
    return method


def test_strangers_of_a_group_that_training_lacked_are_not_taken_for_kin():
    usual, offset = torch.randn(2000, 576), 3 * torch.randn(576) * (torch.arange(576) >= 64)
    accepted = {}
    for fade in (0, 5):
        method = fitted(fade=fade)
        seen, unseen = (method.score(*method.project(usual + by).chunk(2)) for by in (0, offset))
        accepted[fade] = (unseen > seen.quantile(0.75)).float().mean()
    assert accepted[0] > 0.8 and accepted[5] < 0.35


def test_faces_far_from_the_training_faces_are_scored_by_the_embedding_alone():
    method, features = fitted(), torch.randn(8, 576)
    features[:, 64:] *= 20
    first, second = method.project(features).chunk(2)
    alone = torch.cosine_similarity(first[:, :64], second[:, :64])
    torch.testing.assert_close(method.score(first, second), alone / 1.6)


def test_the_map_ignores_what_restyling_changes_even_if_families_share_it():
    style, weights = 5 * torch.randn(500, 1) * torch.eye(40)[0], []
    for changes in (None, style):
        mapping = HeritableMap(40, 40)
        mapping.fit(*families(400), 0.1, 0.1, True, changes)
        weights.append(mapping.projection[0].norm() / mapping.projection[1].norm())
    assert weights[0] == pytest.approx(1, abs=0.2) and weights[1] < 0.2


def test_a_checkpoint_of_the_first_release_scores_by_the_weighted_mean_of_two_cosines():
    method, features = fitted(inner_weight=0.45), 5 * torch.randn(8, 576)
    method.load_state_dict(
        {name: each for name, each in method.state_dict().items() if name != "fade"}
    )
    first, second = method.project(features).chunk(2)
    cosines = [torch.cosine_similarity(first[:, at], second[:, at]) for at in np.s_[:64, 64:]]
    torch.testing.assert_close(method.score(first, second), (cosines[0] + 0.45 * cosines[1]) / 1.45)
