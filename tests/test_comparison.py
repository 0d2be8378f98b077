"""Differences between methods, and figures pooled over seeds."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kinbench
from helpers import in_process, scored_pairs
from kinbench import KinbenchError
from kinbench.stats.clusters import Clusters
from kinbench.stats.gap_difference import PairedRate, gap_difference
from kinbench.stats.seeds import pooled_view
from kinbench.stats.uncertainty import Uncertainty, holm


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Results on one list, with so much signal, and with scores shifted by group."""
    lists = [scored_pairs(name, 120, seed, "xyz", most=24) for seed, name in enumerate("vt")]

    def make(name, seed, signal=1.0, **shifts):
        random = np.random.RandomState(seed)
        tables = (
            each.assign(
                score=signal * each["label"]
                + random.randn(len(each))
                + each["group"].map(shifts).fillna(0).astype(float)
            )
            for each in lists
        )
        return kinbench.score(*tables, name=name, out=tmp_path_factory.mktemp("scored"))

    return make


@pytest.fixture(scope="module")
def runs(scored):
    return {
        "fair": [scored("fair", seed) for seed in (0, 1, 2)],
        "unfair": [scored("unfair", seed, x=1.5) for seed in (3, 4, 5)],
        "strong": [scored("strong", 6, signal=2)],
    }


def test_compare_is_paired(demo_runs, runs):
    better, worse = demo_runs["teamcnu"], demo_runs["cosine"]
    view = kinbench.compare(better, worse).views["controlled"]
    assert view.accuracy.value == pytest.approx(
        better.views.controlled.accuracy.value - worse.views.controlled.accuracy.value
    )
    assert view.verdict == "teamcnu" and view.auc.low > 0
    itself = kinbench.compare(first=better, second=better).views["controlled"]
    assert (itself.accuracy.low, itself.accuracy.high, itself.verdict) == (0, 0, "tie")
    with pytest.raises(KinbenchError, match="different published pairs"):
        kinbench.compare(better, runs["fair"][0])
    with pytest.raises(KinbenchError, match="two runs or more"):
        kinbench.compare(better)
    assert "teamcnu less cosine" in in_process("compare", better.folder, worse.folder)


def test_compare_pools_seeds_and_says_which_method_is_fairer(runs):
    folders = [run.folder for seeds in runs.values() for run in seeds]
    found = json.loads(in_process("compare", *folders, "--json"))
    assert [(each["name"], each["seeds"]) for each in found["methods"]] == [
        *(("fair", 3), ("unfair", 3), ("strong", 1))
    ]
    pairs = {(two["first"], two["second"]): two["views"]["published"] for two in found["pairs"]}
    assert [each["fairer"] for each in pairs.values()] == ["fair", "tie", "strong"]
    assert [each["verdict"] for each in pairs.values()] == ["fair", "strong", "strong"]
    for key in ("fmr_gap", "fnmr_gap"):
        fair, unfair = (
            np.mean([getattr(run.views.published.fairness, key).value for run in runs[name]])
            for name in ("fair", "unfair")
        )
        difference = pairs["fair", "unfair"][key]
        assert difference["value"] == pytest.approx(fair - unfair) and difference["high"] < 0
    adjusted = [each["adjusted_p_values"]["accuracy"] for each in pairs.values()]
    assert adjusted == holm([each["accuracy"]["p_value"] for each in pairs.values()])
    assert "spread over seeds is unknown and left out: strong." in " ".join(found["notes"])


def test_seeds_of_one_method_alone_are_compared_with_one_another(runs):
    assert len(kinbench.compare(runs["fair"]).pairs) == 3


def test_pooled_seeds_look_no_fairer_than_their_runs(scored):
    """Each seed wrongs another group, so their mean errors are the same in every group."""
    views = [scored("m", 0, **{group: 1.5}).views.published for group in "xyz"]
    pooled = pooled_view(views)
    assert np.ptp([cell.fmr.value for cell in pooled.by_group.values()]) < 0.06
    for figure in (
        lambda view: view.group_std,
        lambda view: view.fairness.gap,
        lambda view: view.fairness.worst_accuracy,
    ):
        assert figure(pooled).value == pytest.approx(np.mean([figure(v).value for v in views]))
    assert pooled.fairness.verdict == "gap" and "3 of 3 seeds" in pooled.fairness.explanation


def test_seeds_that_disagree_widen_the_intervals(scored, runs):
    erratic = [scored("erratic", 7, signal) for signal in (0.7, 1.4, 2.1)]
    accuracies = [run.views.published.accuracy.value for run in erratic]
    by_seeds_alone = stats.ttest_1samp(accuracies, 0).confidence_interval()
    pooled = pooled_view([run.views.published for run in erratic]).accuracy
    assert (pooled.low, pooled.high) == pytest.approx(tuple(by_seeds_alone), abs=0.02)
    assert kinbench.compare(erratic[1], runs["fair"][0]).views["published"].verdict == "erratic"
    assert kinbench.compare(*erratic, *runs["fair"]).views["published"].verdict == "tie"


def test_seeds_alone_give_welchs_test():
    one, other = [0.70, 0.72, 0.75], [0.66, 0.67, 0.69, 0.70]
    both = Uncertainty.of_mean(one) + Uncertainty.of_mean(other)
    welch = stats.ttest_ind(one, other, equal_var=False)
    assert both.p_value(np.mean(one) - np.mean(other)) == pytest.approx(welch.pvalue)


def test_with_one_pair_a_family_the_p_value_is_the_paired_t_tests():
    one, other = np.random.RandomState(0).rand(2, 500) < [[0.3], [0.25]]
    family = np.arange(500)
    found = Clusters(np.ones(500, bool), family, family).mean_difference(1.0 * one - other)
    assert found.p_value == pytest.approx(stats.ttest_rel(1.0 * one, 1.0 * other).pvalue, rel=0.01)


@pytest.mark.parametrize("rates", [[[0.3] * 3] * 2, [[0.2, 0.3, 0.5], [0.5, 0.2, 0.2]]])
def test_equal_gaps_are_seldom_called_different(rates):
    random, family = np.random.RandomState(0), np.arange(20).repeat(15)
    clusters = Clusters(np.ones(300, bool), family, family)

    def group(cuts):
        hardness = 0.5 * random.randn(20)[family] + 0.5 * random.randn(300)
        return PairedRate.of(clusters, (hardness + 0.5**0.5 * random.randn(2, 300) < cuts)[:, None])

    cuts = stats.norm.ppf(rates).T[..., None]
    found = pd.DataFrame(dict(gap_difference(list(map(group, cuts)))) for _ in range(200))
    assert (found["p_value"] < 0.05).mean() <= 0.05
    assert (found["p_value"] < 0.05).equals((found["low"] > 0) | (found["high"] < 0))
