"""`kinbench.load` and `kinbench predict`."""

import json
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import kinbench
from helpers import TINY, in_process, write_teamcnu
from kinbench import KinbenchError
from kinbench_baselines.kfc import KFC


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run, its data, and its published test pairs with their scores."""
    folder = tmp_path_factory.mktemp("trained")
    data, settings = write_teamcnu(folder / "data"), {"steps": 2, "ensemble": 2}
    [result] = kinbench.run("fiw", "ustc-nelslip", data=data, out=folder, settings=settings, **TINY)
    return result, data, kinbench.read_scores(result).query("role == 'test' & view == 'published'")


@pytest.mark.parametrize(
    "form", [str, lambda p: Image.open(p).copy(), lambda p: np.array(Image.open(p))]
)
def test_paths_images_and_arrays_give_the_stored_scores(trained, form):
    result, data, pairs = trained
    state, model = torch.get_rng_state(), kinbench.load(result.folder)
    assert torch.get_rng_state().equal(state)
    sides = [[form(data / name) for name in pairs[side]] for side in ("first", "second")]
    np.testing.assert_allclose(scores := model.score(*sides), pairs["score"], atol=1e-6)
    assert model.score(sides[0][0], sides[1][0]) == pytest.approx(scores[:1], abs=1e-6)
    assert model.threshold == result.views.published.threshold
    assert model.embed(sides[0]).shape == (len(pairs), 2 * 64)


def test_each_fold_has_its_model_and_threshold(run, root):
    [result] = run(protocol="fiw-cv", settings={"steps": 1})
    pairs = kinbench.read_scores(result).query("fold == 3")
    model = kinbench.load(result, fold=3)
    scores = model.score(*([root / name for name in pairs[side]] for side in ("first", "second")))
    np.testing.assert_allclose(scores, pairs["score"], atol=1e-5)
    assert model.threshold == result.views.published.fold_thresholds[3]


def test_bad_images_are_refused_by_name(trained):
    model, face = kinbench.load(trained[0]), np.zeros((16, 16, 3), np.uint8)
    for firsts, message in {
        "uint8 RGB": face / 255,
        "Give equally many": [face, face],
        "absent.jpg cannot be read": "absent.jpg",
    }.items():
        with pytest.raises(KinbenchError, match=firsts):
            model.score(message, face)


def test_predict_keeps_the_lists_order_and_warns(trained, tmp_path):
    result, data, pairs = trained
    pairs[["first", "second"]].to_csv(listed := tmp_path / "list.csv", index=False, header=False)
    words = ["predict", result.folder, listed, "--data", data, "--out", tmp_path / "out.csv"]
    assert "No score is evidence of anyone's kinship" in in_process(*words)
    table = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(table["score"], pairs["score"], atol=1e-6)
    assert table["note"].str.contains("No score is evidence").all()
    with pytest.raises(KinbenchError, match="would be overwritten"):
        in_process(*words)


def test_predict_writes_a_competitions_submission(trained, tmp_path):
    result, data, pairs = trained
    first, second = (pairs[side].str.rpartition("/")[2].to_numpy() for side in ("first", "second"))
    kaggle = pd.DataFrame({"img_pair": first + "-" + second, "is_related": 0})
    kaggle.to_csv(tmp_path / "sample_submission.csv", index=False)
    table = kinbench.predict(result, tmp_path / "sample_submission.csv", data=data)
    assert list(table) == list(kaggle) and table["img_pair"].equals(kaggle["img_pair"])
    np.testing.assert_allclose(table["is_related"], pairs["score"], atol=1e-6)

    rfiw = pd.DataFrame({"index": np.arange(len(first)) + 7, "p1": first, "p2": second})
    rfiw.assign(ptype="fs").to_csv(tmp_path / "test_competition.csv", index=False)
    decisions = kinbench.predict(
        result, tmp_path / "test_competition.csv", data=data, format="rfiw"
    )
    assert decisions["index"].tolist() == rfiw["index"].tolist()
    assert decisions["label"].eq(table["is_related"] >= result.views.published.threshold).all()


def test_whoever_may_read_a_result_may_read_its_checkpoint(demo_runs):
    folder = demo_runs["cosine"].folder
    files = folder / "checkpoint.safetensors", folder / "result.json"
    assert len({file.stat().st_mode for file in files}) == 1


def test_a_run_from_before_a_setting_existed_keeps_that_settings_default(run):
    """KFC's first release always had three gates, and `quick` now has two."""
    [old] = run("kfc-attention", settings={"steps": 1, "gated_blocks": 3})
    stored = json.loads((old.folder / "result.json").read_text())
    del stored["provenance"]["spec"]["config"]["gated_blocks"]
    (old.folder / "result.json").write_text(json.dumps(stored))
    with patch.object(KFC, "quick_from_scratch", {}):
        [again] = run("kfc-attention", from_run=old.folder)
    assert kinbench.read_scores(again)["score"].equals(kinbench.read_scores(old)["score"])
