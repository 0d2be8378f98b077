"""A model that runs elsewhere: `pairs`, then `score --protocol`, then the leaderboard."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import save_file

import kinbench
from helpers import TINY, in_process, write_kinrace
from kinbench import KinbenchError
from kinbench.data.embeddings import read_embeddings


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """A run of `cosine`, and the same model's vectors and scores for what `pairs` wrote."""
    folder = tmp_path_factory.mktemp("outside")
    data = write_kinrace(folder / "data")
    [result] = kinbench.run("kinrace", "cosine", data=data, out=folder / "runs", **TINY)
    options = ["--data", data, "--out", folder, "--faces", "--align", "never"]
    in_process("pairs", "--protocol", "kinrace", *options)
    pairs = pd.read_csv(folder / "pairs.csv")
    names = sorted({*pairs["first"], *pairs["second"]})
    vectors = kinbench.load(result).embed([Image.open(folder / "faces" / n) for n in names])
    unit = dict(zip(names, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
    scores = pairs.assign(score=[unit[one] @ unit[other] for one, other in pairs.to_numpy()])
    return result, {"protocol": "kinrace", "data": data}, names, vectors, scores


def assert_same_scores(outside, result):
    ours, theirs = map(kinbench.read_scores, (outside, result))
    columns = ["role", "view", "first", "second", "label"]
    pd.testing.assert_frame_equal(ours[columns], theirs[columns])
    np.testing.assert_allclose(ours["score"], theirs["score"], atol=1e-5)


def test_pairs_are_those_of_both_views_once_each_and_give_no_label_away(inside):
    result, *_, scores = inside
    needed = kinbench.read_scores(result).drop_duplicates(["first", "second"])
    assert list(scores) == ["first", "second", "score"] and len(scores) == len(needed)
    labels = scores.merge(needed, on=["first", "second"])["label"]
    assert len(labels) == len(needed)
    assert abs(np.corrcoef(labels, labels.index)[0, 1]) < 0.2


def test_pairs_overwrites_no_other_file(inside, tmp_path):
    (tmp_path / "pairs.csv").write_text("mine")
    with pytest.raises(KinbenchError, match="would be overwritten"):
        kinbench.pairs(out=tmp_path, **inside[1])
    assert (tmp_path / "pairs.csv").read_text() == "mine"


@pytest.mark.parametrize("form", ["names.npz", "keys.npz", "v.safetensors", "v.csv", "v.parquet"])
def test_embeddings_give_the_runs_scores_and_angles(inside, tmp_path, form):
    result, protocol, names, vectors, _ = inside
    file, by_name = tmp_path / form, dict(zip(names, vectors, strict=True))
    table = pd.DataFrame({"image": names, "vector": list(vectors)})
    {
        "names.npz": lambda: np.savez(file, names=names, embeddings=vectors),
        "keys.npz": lambda: np.savez(file, **by_name),
        "v.safetensors": lambda: save_file(by_name, file),
        "v.csv": lambda: pd.DataFrame(vectors, [f"/their/data/{n}" for n in names]).to_csv(file),
        "v.parquet": lambda: table.to_parquet(file),
    }[form]()
    outside = kinbench.score(embeddings=file, out=tmp_path / "out", **protocol)
    assert_same_scores(outside, result)
    assert set(outside.views.controlled.controls) == set(result.views.controlled.controls)
    assert outside.angles and all(
        outside.angles[group].intra.value == pytest.approx(angles.intra.value, abs=0.01)
        for group, angles in result.angles.items()
    )


def test_a_spreadsheets_table_of_vectors_is_read_without_its_row_numbers(tmp_path):
    text = "My vectors\n\n;image;1;2\n0;a.jpg;0,5;-1,5\n1;b.jpg;2;0,25\n"
    (tmp_path / "v.csv").write_text(text, encoding="utf-8-sig")
    names, vectors = read_embeddings(tmp_path / "v.csv")
    assert (names, vectors.tolist()) == (["a.jpg", "b.jpg"], [[0.5, -1.5], [2, 0.25]])
    (tmp_path / "v.csv").write_text(text.replace("0,5", ""))
    with pytest.raises(KinbenchError, match="line 4: the value in column 3 is missing"):
        read_embeddings(tmp_path / "v.csv")


def test_scores_may_be_in_any_order_turned_round_or_distances(inside, tmp_path):
    result, protocol, *_, scores = inside
    turned = scores[::-1].rename(columns={"first": "second", "second": "first"})
    turned["score"] *= -1
    outside = kinbench.score(scores=turned, distances=True, out=tmp_path, **protocol)
    assert_same_scores(outside, result)


def test_what_is_missing_or_contradictory_is_named(inside):
    _, protocol, names, vectors, scores = inside
    first, second, _ = scores.iloc[0]
    lost = scores[["first", "second"]].isin([first, second]).all(axis=1)
    with pytest.raises(KinbenchError, match=f"pairs have no score: .*{first} with {second}"):
        kinbench.score(scores=scores[~lost], **protocol)
    with pytest.raises(KinbenchError, match="different scores"):
        kinbench.score(scores=pd.concat([scores, scores[:1].assign(score=-5)]), **protocol)
    with pytest.raises(KinbenchError, match=f"1 of the .* have no vector: {names[0]}"):
        kinbench.score(embeddings=dict(zip(names[1:], vectors[1:], strict=True)), **protocol)
    with pytest.raises(KinbenchError, match="zero or not finite"):
        kinbench.score(embeddings=dict(zip(names, 0 * vectors, strict=True)), **protocol)


def test_a_pickle_among_the_embeddings_is_not_opened(inside, tmp_path):
    np.savez(tmp_path / "v.npz", names=np.array([{}]), embeddings=np.ones((1, 2)))
    with pytest.raises(KinbenchError, match="cannot be read"):
        kinbench.score(embeddings=tmp_path / "v.npz", **inside[1])


def test_the_result_is_compared_submitted_verified_and_ranked(inside, tmp_path):
    result, protocol, *_, scores = inside
    scores.to_csv(tmp_path / "scores.csv", index=False)
    words = ["--protocol", "kinrace", "--data", protocol["data"], "--out", tmp_path / "out"]
    words += ["--name", "theirs", "--backbone", "ViT-L/14", "--training-data", "LAION-2B"]
    printed = json.loads(in_process("score", "--scores", tmp_path / "scores.csv", "--json", *words))
    assert printed["scored_outside"] and printed["about"]["extra_data"] == "LAION-2B"
    assert "theirs" in in_process("compare", tmp_path / "out", result.folder)
    board = tmp_path / "board"
    entry = kinbench.submit(tmp_path / "out", board)
    assert str(tmp_path) not in (entry / "entry.json").read_text()
    assert kinbench.verify(board, data=protocol["data"]) == [(entry, None, True)]
    for form in ("table", "markdown", "latex", "csv"):
        shown = kinbench.leaderboard(board, format=form)
        assert all(each in shown for each in ("scored outside", "ViT-L/14", "LAION-2B")), form
    index = kinbench.leaderboard(board, format="html", out=tmp_path / "site")
    assert "These models ran outside kinbench" in index.read_text(encoding="utf-8")
    with pytest.raises(KinbenchError, match="has no model"):
        kinbench.load(tmp_path / "out")
