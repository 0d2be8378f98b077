"""The reference figures: buffalo_s's cosine under onnxruntime. These need KINBENCH_DATA."""

import pandas as pd
import pytest

import kinbench
from kinbench.data.controlled import controlled_pairs
from kinbench.runs.dataset import Dataset
from kinbench.stats.cells import clusters_of
from kinbench.stats.controls import controls_of


@pytest.fixture(scope="module")
def cosine(real_data, buffalo_s, tmp_path_factory):
    out = tmp_path_factory.mktemp("real")
    return lambda protocol, **options: kinbench.run(
        protocol, "cosine", data=real_data, backbone=buffalo_s, out=out, **options
    )[0]


def test_fiw(cosine):
    exact = cosine("fiw")
    assert exact.views.published.accuracy.value == pytest.approx(0.702, abs=0.005)
    assert len(exact.views.published.by_relation) == 11
    assert exact.faces["not_detected"] < 0.01 * exact.faces["aligned"]


def test_kinraces_fiw_part(cosine):
    result = cosine("kinrace")
    if result.official_lists:
        pytest.skip("the reference figure is for KinRace's FIW part")
    assert result.views.published.accuracy.value == pytest.approx(0.692, abs=0.005)
    controls = result.views.controlled.controls
    assert controls["same_group"].accuracy.value == 0.5
    assert controls["one_face"].accuracy.value == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("protocol", ["kinrace", "fiw", "kinrace-cv", "fiw-cv"])
def test_the_controlled_view_of_real_lists(real_data, protocol):
    splits = Dataset.from_lists(protocol, real_data).splits
    folds = [(controlled_pairs(each.validation), controlled_pairs(each.test)) for each in splits]
    assert max(each.accuracy.value or 0 for each in controls_of(folds).values()) <= 0.52
    tested = pd.concat(test for _, test in folds)
    for race in ("African", "Asian", "Caucasian"):
        families = clusters_of(tested[tested["group"].eq(race)]).effective_families
        assert families >= (30 if len(folds) > 1 else 10)


def test_ub_kinface(cosine):
    subsets = cosine("ubkinface").views.published.by_subset
    assert [cell.auc.value for cell in subsets.values()] == pytest.approx([0.853, 0.856], abs=0.04)


@pytest.mark.parametrize("protocol, reference", [("kinfacew-i", 0.754), ("kinfacew-ii", 0.753)])
def test_kinfacew(cosine, protocol, reference):
    result = cosine(protocol)
    assert result.official_lists
    assert result.views.published.accuracy.value == pytest.approx(reference, abs=0.005)
