import json
import re

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from hypothesis import given, settings, strategies as st
from scipy import stats
from sklearn import metrics

import kinbench
from helpers import RACES, cli, scored_pairs, write_kinrace
from kinbench import KinbenchError
from kinbench.data.numbering import Numbered
from kinbench.report.summary import result_table
from kinbench.result import VIEWS
from kinbench.runs.dataset import Dataset
from kinbench.stats.angles import angles_of
from kinbench.stats.cells import cell_of
from kinbench.stats.clusters import Clusters
from kinbench.stats.noise_floor import FairMethod
from kinbench.stats.roc import sample_std
from kinbench.stats.views import views_of
from simulation import TRUTH, simulate, sizes_with, verdict_in

UNEVEN_SIZES = np.ceil(np.random.RandomState(0).lognormal(2.5, 1.1, 300)).astype(int)


@pytest.fixture(scope="module")
def lists():
    return scored_pairs("v", seed=1), scored_pairs("t", families=96, seed=2, most=20)


@pytest.fixture(scope="module")
def result(lists, tmp_path_factory):
    return kinbench.score(*lists, out=tmp_path_factory.mktemp("scored"))


def test_point_estimates_equal_scikit_learns(lists, result):
    (validation, test), view = lists, result.views.published
    fpr, tpr, thresholds = metrics.roc_curve(validation["label"], validation["score"])
    assert view.threshold == thresholds[np.argmax(tpr - fpr)]
    cells = [(view, test), (view.by_relation["md"], test.query("relation == 'md'"))]
    cells += [
        (
            view.by_group["Asian"].by_relation["fs"],
            test.query("relation == 'fs' and group == 'Asian'"),
        )
    ]
    for cell, rows in cells:
        fpr, tpr, _ = metrics.roc_curve(rows["label"], rows["score"], drop_intermediate=False)
        assert cell.accuracy.value == pytest.approx(
            metrics.accuracy_score(rows["label"], rows["score"] >= view.threshold)
        )
        assert cell.auc.value == pytest.approx(metrics.roc_auc_score(rows["label"], rows["score"]))
        assert (cell.tar_at_far_1.value, cell.tar_at_far_10.value) == (
            tpr[fpr <= 0.01].max(),
            tpr[fpr <= 0.1].max(),
        )


def test_group_measures_equal_fairlearns(lists, result):
    test, view = lists[1], result.views.published
    given = {
        "y_true": test["label"],
        "y_pred": test["score"] >= view.threshold,
        "sensitive_features": test["group"].to_numpy(object),
    }
    rates = {
        "accuracy": metrics.accuracy_score,
        "fmr": fair.false_positive_rate,
        "fnmr": fair.false_negative_rate,
    }
    table = fair.MetricFrame(metrics=rates, **given).by_group
    ours = [[getattr(view.by_group[race], rate).value for rate in rates] for race in RACES]
    np.testing.assert_allclose(ours, table)
    np.testing.assert_allclose(kinbench.metric_frame(result, "published").by_group, table)
    errors, spread = 1 - table["accuracy"], table.max() / table.min()
    gini = sum(
        sum(abs(a - b) for a in table[rate] for b in table[rate]) / (2 * 4 * 3 * table[rate].mean())
        for rate in ("fmr", "fnmr")
    )
    fairness = view.fairness
    assert fairness.equalized_odds_difference.value == pytest.approx(
        fair.equalized_odds_difference(**given)
    )
    assert (view.group_std.value, fairness.worst_group) == (
        pytest.approx(table["accuracy"].std()),
        errors.idxmax(),
    )
    assert fairness.skewed_error_ratio.value == pytest.approx(errors.max() / errors.min())
    assert fairness.inequity_rate.value == pytest.approx((spread["fmr"] * spread["fnmr"]) ** 0.5)
    assert fairness.garbe.value == pytest.approx(gini / 2)


def test_the_std_is_the_papers():
    assert round(sample_std([82.18, 83.71, 78.00, 80.70]), 2) == 2.43


def test_with_one_pair_a_family_the_interval_is_wilsons():
    family = np.arange(2000)
    estimate = Clusters(np.ones(2000, bool), family, family).share(family < 300)
    wilson = stats.binomtest(300, 2000).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(wilson), abs=1e-4)


def test_intervals_cover_the_truth():
    random = np.random.RandomState(0)
    cells = [
        cell_of(simulate([sizes_with(30, UNEVEN_SIZES, random)], random)[0]) for _ in range(800)
    ]
    for name, truth in TRUTH.items():
        estimates = [getattr(cell, name) for cell in cells]
        assert 0.925 < np.mean([each.low <= truth <= each.high for each in estimates]) < 0.98, name


def test_the_noise_floor_is_seldom_exceeded_by_chance_and_often_by_a_gap():
    random = np.random.RandomState(0)

    def alarms(repeats, shifts):
        designs = (
            simulate(
                [sizes_with(count, UNEVEN_SIZES, random) for count in (10, 15, 40)],
                random,
                shifts=shifts,
            )
            for _ in range(repeats)
        )
        return np.mean(
            [
                FairMethod(outcomes, groups).floor(list(groups)).exceeded
                for outcomes, groups in designs
            ]
        )

    assert 0.01 < alarms(500, None) <= 0.07
    assert alarms(40, [0, -1, 0]) > 0.9


def test_the_verdict_seldom_sees_a_gap_by_chance():
    random = np.random.RandomState(0)
    verdicts = [
        verdict_in(*simulate([sizes_with(n, UNEVEN_SIZES, random) for n in (12, 15, 40)], random))
        for _ in range(300)
    ]
    assert verdicts.count("gap") <= 0.06 * len(verdicts)


def test_the_verdict_finds_a_gap_of_twenty_points_in_false_matches():
    random = np.random.RandomState(0)
    designs = ([sizes_with(30, UNEVEN_SIZES, random) for _ in range(4)] for _ in range(60))
    made = (simulate(each, random, non_kin_shifts=[0.536, 0, 0, 0]) for each in designs)
    assert np.mean([verdict_in(*each) == "gap" for each in made]) >= 0.9


@pytest.mark.parametrize(
    ("families", "shift", "verdict"), [(60, 0.6, "gap"), (900, 0, "small"), (30, 0, "undecided")]
)
def test_the_verdict_judges_each_kind_of_error(families, shift, verdict):
    """Shifting two groups' scores apart trades one kind of error for the other."""
    lists = [scored_pairs(name, families, seed, ("x", "y")) for seed, name in enumerate("vt")]
    shifted = [
        each.assign(score=each["score"] + np.where(each["group"] == "x", shift, -shift))
        for each in lists
    ]
    result = kinbench.score(*shifted)
    assert result.views.published.fairness.verdict == verdict
    fmr = result.views.controlled.by_group["x"].fmr.value
    assert f"{100 * fmr:.1f}% (x)" in " ".join(result_table(result).notes)


def test_the_same_group_rule_wins_as_published_and_gets_half_when_controlled(lists):
    views = kinbench.score(
        *(table.assign(score=table["group"] == table["second_group"]) for table in lists)
    ).views
    assert views.published.accuracy == views.published.controls["same_group"].accuracy
    assert views.published.accuracy.value > 0.85
    assert (
        views.controlled.accuracy.value
        == views.controlled.controls["same_group"].accuracy.value
        == 0.5
    )


def test_row_order_changes_nothing(lists, result):
    shuffled = kinbench.score(*(table.sample(frac=1, random_state=0) for table in lists))
    for view in ("published", "controlled"):
        assert dict(shuffled.views[view].accuracy) == pytest.approx(
            dict(result.views[view].accuracy)
        )


def unexplained_nulls(value):
    if isinstance(value, dict):
        bare = "low" in value and value["low"] is None and not value["reason"]
        return bare or any(map(unexplained_nulls, value.values()))
    return False


@settings(max_examples=20)
@given(
    st.integers(2, 9),
    st.sampled_from([RACES, RACES[:1], ("", "x")]),
    st.sampled_from(["tied", "perfect", "coarse"]),
    st.sampled_from([None, True, False]),
    st.integers(0, 9),
)
def test_degenerate_input_gives_null_with_a_reason(families, groups, scores, dropped_label, seed):
    validation, test = (scored_pairs(name, families, seed, groups, most=4) for name in "vt")
    test = test[test["label"].ne(dropped_label) | test["group"].ne(groups[0])]
    made = {
        "tied": lambda t: 0.5,
        "perfect": lambda t: t["label"] * 1.0,
        "coarse": lambda t: t["label"] + (t["score"] > 0.5),
    }
    result = kinbench.score(validation.assign(score=made[scores]), test.assign(score=made[scores]))
    stored = json.loads(result.stored_json(), parse_constant=lambda text: pytest.fail(text))
    assert not unexplained_nulls(stored)
    if scores == "perfect":
        assert result.views.published.accuracy.value == 1
        assert result.views.published.fairness.skewed_error_ratio.value is None
    assert result.views.published.fairness.verdict is None


def test_score_refuses_distances_leaks_and_contradictions(lists, result):
    validation, test = lists
    distances = [table.assign(score=-table["score"]) for table in lists]
    with pytest.raises(KinbenchError, match=r"reversed.*--distances"):
        kinbench.score(*distances)
    assert kinbench.score(*distances, distances=True).views == result.views
    with pytest.raises(KinbenchError, match="Leak: 96 families"):
        kinbench.score(test, test)
    with pytest.raises(KinbenchError, match="both kin and non-kin"):
        kinbench.score(validation, pd.concat([test, test.iloc[:1].assign(label=False)]))
    with pytest.raises(KinbenchError, match="holds another result"):
        kinbench.score(validation, test.iloc[1:], out=result.folder)


@pytest.mark.parametrize(
    "rescale",
    [lambda x: 100 * x, lambda x: x / 100, lambda x: x / 2 + 4, lambda x: 1 / (1 + np.exp(-x))],
)
def test_score_refuses_test_scores_on_another_scale(lists, rescale):
    validation, test = lists[0], lists[1].assign(score=rescale(lists[1]["score"]))
    ranges = (
        f"{each['score'].min():.4g} to {each['score'].max():.4g}" for each in (validation, test)
    )
    with pytest.raises(KinbenchError, match="from {}, and the test scores from {}".format(*ranges)):
        kinbench.score(validation, test)


def test_score_takes_a_harder_or_lopsided_test_list(lists):
    validation, test = lists
    shifted = test.assign(score=0.7 * test["score"] + 0.5)
    lopsided = test[~test["label"] | (np.arange(len(test)) % 40 == 0)]
    assert [
        kinbench.score(validation, each).views.published.pairs for each in (shifted, lopsided)
    ] == [len(test), len(lopsided)]


def test_score_refuses_an_image_in_both_lists_in_another_letter_case(lists):
    validation, test = (table.drop(columns=["first_family", "second_family"]) for table in lists)
    test = test.replace({test["first"].iloc[0]: validation["first"].iloc[0].upper()})
    with pytest.raises(KinbenchError, match="Leak: 1 faces are in both validation and test"):
        kinbench.score(validation, test)


@pytest.mark.parametrize("name", ["report.html", "scores.parquet", "result.json"])
def test_score_overwrites_no_file_of_the_users(lists, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(KinbenchError, match=name):
        kinbench.score(*lists, out=tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.glob("[!.]*")} == {name: "mine"}


def test_score_reads_a_runs_own_scores_to_the_same_figures(demo_runs, tmp_path):
    run = demo_runs["teamcnu"]
    for role, table in kinbench.read_scores(run).groupby("role"):
        table.to_csv(tmp_path / f"{role}.csv", index=False)
    printed = json.loads(
        cli(
            "score",
            "--validation",
            tmp_path / "validation.csv",
            "--test",
            tmp_path / "test.csv",
            "--json",
        ).stdout
    )
    for view in ("published", "controlled"):
        assert printed["views"][view]["accuracy"] == pytest.approx(dict(run.views[view].accuracy))


def test_equalized_odds_narrows_a_real_gap_and_is_marked():
    lists = [scored_pairs(name, 200, seed, ("x", "y"), most=30) for seed, name in enumerate("vt")]
    shifted = [table.assign(score=table["score"] + table["group"].eq("x")) for table in lists]
    view = kinbench.score(*shifted, equalized_odds=True).views.published
    mitigated = view.equalized_odds
    assert view.fairness.fmr_gap.low > 0.15 and mitigated.equalized_odds_difference.value < 0.08
    assert mitigated.accuracy_change.value == pytest.approx(
        mitigated.accuracy.value - view.accuracy.value
    )
    assert mitigated.uses_group_at_test_time
    without_y = kinbench.score(shifted[0].query("group == 'x'"), shifted[1], equalized_odds=True)
    assert without_y.views.published.equalized_odds.groups_left_alone == ["y"]


def test_the_report_shows_when_one_family_is_a_groups_whole_gap(lists, tmp_path):
    validation, test = (table.assign(score=1.0 * table["label"]) for table in lists)
    wronged = test["first_family"].eq("t5") & test["label"]
    kinbench.score(validation, test.assign(score=test["score"].mask(wronged, 0)), out=tmp_path)
    page = (tmp_path / "report.html").read_text().partition("most errors, as listed")[2]
    cells = re.findall(r"<td[^>]*>([^<]*)</td>", page.partition("</table>")[0])
    fnmr = wronged.sum() / (test["group"].eq("Asian") & test["label"]).sum()
    assert cells == [
        *("t5", "Asian", str(2 * wronged.sum()), "0", str(wronged.sum())),
        *("100.0", "0.0", "0.0", f"{100 * fnmr:.1f}", "0.0"),
    ]


def test_angles_on_paper():
    turns = np.radians([-10, 10, 60, 120])
    faces = pd.DataFrame({"family": list("aabb"), "group": "x"})
    angles = angles_of(np.stack([np.cos(turns), np.sin(turns)], 1) * [[1], [5], [2], [3]], faces)[
        "x"
    ]
    assert (angles.intra.value, angles.inter.value) == pytest.approx((20, 90))
    assert "only 2 families" in angles.note


def test_the_inter_angle_is_the_mean_over_draws_of_twenty_families():
    random = np.random.RandomState(0)
    centres = random.randn(50, 4)
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    cosines = centres @ centres.T - 2 * np.eye(50)
    chosen = (random.permutation(50)[:20] for _ in range(4000))
    drawn = np.mean(
        [np.degrees(np.arccos(cosines[rows][:, rows].max(1))).mean() for rows in chosen]
    )
    faces = pd.DataFrame({"family": np.arange(50).astype(str), "group": "x"})
    assert angles_of(centres, faces)["x"].inter.value == pytest.approx(drawn, abs=0.15)


def test_the_audit_counts_each_flaw(tmp_path):
    def face(family, member, photo):
        return f"F000{family}/MID{member}/P{photo}_face{member}.jpg"

    rows = [
        f"{face(1, 1, 1)} {face(1, 2, 1)} fs 1 A",
        f"{face(2, 1, 2)} {face(2, 2, 3)} fs 1 C",
        f"{face(2, 2, 3)} {face(2, 1, 2)} fs 1 C",
        f"{face(2, 1, 2)} {face(2, 2, 3)} fs 0 C&C",
        f"{face(1, 1, 4)} {face(1, 2, 5)} fs 0 A&A",
        f"{face(1, 1, 1)} {face(2, 2, 3)} fs 0 A&C",
    ]
    (tmp_path / "test.txt").write_text("\n".join(rows))
    (tmp_path / "train.txt").write_text(rows[0])
    audit = json.loads(cli("audit", "train.txt", "test.txt", "--json", cwd=tmp_path).stdout)
    counts = {
        key.removesuffix("_pairs"): value
        for key, value in audit["lists"]["test.txt"].items()
        if key.endswith("_pairs")
    }
    assert counts == {
        "kin": 3,
        "duplicate": 1,
        "contradictory": 1,
        "same_photo_kin": 1,
        "same_family_non_kin": 2,
        "related_non_kin": 2,
        "cross_group_non_kin": 1,
    }
    assert audit["controls"]["same_group"]["accuracy"]["value"] == pytest.approx(4 / 6)
    assert audit["controls"]["mean_colour"]["accuracy"]["reason"] == "needs the images"
    assert (audit["overlaps"][0]["families"], audit["overlaps"][0]["faces"]) == (1, 2)
    assert (
        "LEAK: train.txt and test.txt" in cli("audit", "train.txt", "test.txt", cwd=tmp_path).stdout
    )


def test_the_audit_finds_labels_in_row_order_and_in_single_faces(lists, tmp_path):
    test = lists[1]
    overused = test.assign(
        second=test["second"].where(test["label"], "hub" + test["relation"] + ".jpg")
    )
    found = {}
    for name, table in {
        "sorted": test,
        "shuffled": test.sample(frac=1, random_state=0),
        "overused": overused,
    }.items():
        table.to_csv(tmp_path / "list.csv", index=False)
        audit = kinbench.audit(tmp_path / "list.csv")
        found[name] = (
            next(iter(audit.lists.values())).row_order.leaks,
            audit.controls["one_face"].accuracy.value > 0.9,
        )
        assert audit.controlled_controls["one_face"].accuracy.value == pytest.approx(0.5, abs=0.02)
    assert found == {"sorted": (True, False), "shuffled": (False, False), "overused": (True, True)}


@pytest.mark.parametrize("seed", range(3))
def test_the_audit_finds_no_shortcut_where_faces_are_reused_fairly(seed):
    """As in FIW, each face is in many pairs, and as often in non-kin pairs as in kin pairs."""
    sizes = np.random.RandomState(seed).randint(2, 9, 80)
    rows = [
        (f"{family}/a{a}.jpg", f"{family}/b{b}.jpg", True)
        for family, size in enumerate(sizes)
        for a in range(size)
        for b in range(size)
    ]
    kin = kinbench.pair_table(pd.DataFrame(rows, columns=["first", "second", "label"]))
    audit = kinbench.audit(kinbench.with_non_kin(kin, seed=seed)[["first", "second", "label"]])
    for controls in (audit.controls, audit.controlled_controls):
        assert controls["one_face"].accuracy.value == pytest.approx(0.5, abs=0.02)


def test_a_result_with_the_most_groups_opens_again(tmp_path):
    groups = [f"{'語' * 97}{number}" for number in range(100)]
    lists = [scored_pairs(name, 200, seed, groups, most=4) for seed, name in enumerate("vt")]
    result = kinbench.score(*lists, out=tmp_path)
    assert kinbench.Result.read(tmp_path).views == result.views
    for view in VIEWS:
        for group in result.views[view].by_group.values():
            group.by_relation = dict.fromkeys(groups, result.views[view].by_relation["fs"])
    (tmp_path / "result.json").write_text(result.stored_json(), encoding="utf-8")
    assert (
        len(kinbench.Result.read(tmp_path).views.published.by_group[groups[0]].by_relation) == 100
    )


def test_numbered_tables_give_the_figures_and_the_names_of_plain_ones(demo_runs, root):
    fiw = Dataset.open("kinrace", write_kinrace(root)).evaluation_pairs(0, trained=True)
    fiw = fiw.assign(score=np.random.RandomState(0).rand(len(fiw)))
    for scores in (kinbench.read_scores(demo_runs["cosine"]), fiw):
        numbered = Numbered.of(scores)
        assert views_of(numbered.pairs) == views_of(scores)
        assert numbered.named(numbered.pairs)[scores.columns].equals(scores)
