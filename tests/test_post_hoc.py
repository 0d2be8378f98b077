"""FairCal and fair score normalisation, on two clusters whose strangers differ in likeness."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

import kinbench
from kinbench_baselines.faircal import FairCal, beta_calibration
from kinbench_baselines.score_normalisation import FairScoreNormalisation


def made(method, **settings):
    return method(kinbench.load_backbone("random:tiny"), method.Config(**settings), None)


def test_beta_calibration_is_a_logistic_regression_on_two_logarithms():
    random = np.random.RandomState(0)
    cosine = random.uniform(-0.9, 0.9, 4000)
    logs = np.column_stack([np.log((1 + cosine) / 2), -np.log((1 - cosine) / 2)])
    kin = random.rand(4000) < expit(logs @ [1, 3] - 1)
    plain = LogisticRegression(alpha=1e-12, tol=1e-8).fit(logs, kin)
    expected = [*plain.coef_[0], *plain.intercept_]
    np.testing.assert_allclose(beta_calibration(cosine, kin), expected, atol=1e-2)
    assert beta_calibration(cosine, ~kin)[:2].tolist() == [0, 0]


def test_faircal_weighs_two_clusters_chances_by_their_sizes():
    method = made(FairCal, clusters=2)
    method.maps[:] = torch.tensor([[1, 1, 0], [0, 0, 0]])
    method.sizes[:] = torch.tensor([3, 1])
    # A cosine of 0.6 has the chance 0.8 in the first cluster, and 0.5 in the second.
    scores = method.adjusted(torch.tensor([0.6, 0.6]), torch.tensor([[0, 0], [0, 1]]))
    assert scores.tolist() == pytest.approx([0.8, (3 * 0.8 + 0.5) / 4])


def test_score_normalisation_on_paper():
    method = made(FairScoreNormalisation, clusters=3, fmr=0.5)
    cosine, kin = np.array([0.1, 0.3, 0.5, 0.9]), np.array([False, False, False, True])
    method.calibrate(cosine, kin, np.array([[0, 0, 1, 2], [0, 1, 1, 2]]))
    assert method.shifts.tolist() == pytest.approx([-0.1, 0.1, 0])
    scores = method.adjusted(torch.tensor([0.5, 0.5]), torch.tensor([[0, 1], [0, 2]]))
    assert scores.tolist() == pytest.approx([0.6, 0.45])


@pytest.mark.parametrize(
    ("method", "settings"), [(FairCal, {}), (FairScoreNormalisation, {"fmr": 0.25})]
)
def test_the_fit_narrows_the_gap_between_clusters(method, settings):
    torch.manual_seed(0)
    family = torch.arange(4000) // 2
    group = family % 2
    shared = 8 * functional.one_hot(group, 64) * (0.5 + group[:, None])
    unit = functional.normalize(shared + torch.randn(2000, 64)[family] + torch.randn(4000, 64))
    model = made(method, clusters=2, **settings)

    def gap():
        encodings = torch.cat([unit, model.nearest(unit)[:, None]], dim=1)
        strangers = model.score(encodings, encodings.roll(4, 0))
        accepted = (strangers > strangers.median()).float()
        return accepted[group == 1].mean() - accepted[group == 0].mean()

    before = gap()
    model.fit(unit, kinbench.Labels(family, family, group), torch.arange(4000).view(-1, 2))
    assert gap().abs() < before - 0.1
