"""KinFaceW's folds, and the protocols whose rows hold more than two faces."""

import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import kinbench
from helpers import (
    FAMILIES,
    FOLDERS,
    TINY,
    cli,
    fiw_face,
    triples,
    write_image,
    write_kinfacew,
    write_kinrace,
    write_teamcnu,
    write_triples,
)
from kinbench import KinbenchError
from kinbench.runs.dataset import Dataset
from kinbench.stats.retrieval import by_probe


@pytest.fixture
def root(tmp_path):
    return write_triples(write_teamcnu(tmp_path / "data"))


def run(protocol, root, method="cosine", **options):
    return kinbench.run(protocol, method, data=root, out=root.parent / "runs", **TINY, **options)[0]


def test_kinfacew_has_the_owners_folds_for_each_relation(tmp_path):
    top = tmp_path / "data/KinfaceW-I"
    write_kinfacew(top)
    splits = Dataset.open("kinfacew-i", top.parent).splits
    assert [set(split.train["relation"]) for split in splits[::5]] == [
        {"fs"},
        {"fd"},
        {"ms"},
        {"md"},
    ]
    assert [sorted(set(split.test["fold"])) for split in splits] == [[1], [2], [3], [4], [5]] * 4
    result = run("kinfacew-i", top.parent)
    assert (result.views.published.pairs, result.standing) == (80, "custom lists")
    (top / "meta_data/md_pairs.mat").write_bytes(b"MATLAB 5.0")
    with pytest.raises(KinbenchError, match=r"md_pairs\.mat is not a MATLAB file"):
        Dataset.open("kinfacew-i", top.parent)


def test_a_triple_scores_the_mean_of_its_parents(root):
    result = run("fiw-trisubject", root, precision="float32")
    scores = kinbench.read_scores(result)
    network = kinbench.run("fiw", "cosine", data=root, out=root, precision="float32", **TINY)[0]
    pairs = kinbench.read_scores(network).drop_duplicates(["first", "second"])
    by_pair = pairs.set_index(["first", "second"])["score"]
    kin = scores[scores["label"]]
    parents = [
        by_pair[list(zip(kin[side], kin["second"], strict=True))]
        for side in ("first", "companions")
    ]
    np.testing.assert_allclose(kin["score"], (parents[0].array + parents[1].array) / 2, atol=1e-5)
    families = scores.groupby("role")["first_family"].agg(set)
    assert families["test"].isdisjoint(families["validation"]) and not result.official_lists
    assert (
        scores["first"].str.split("/").str[2] == scores["companions"].str.split("/").str[2]
    ).all()


@pytest.mark.parametrize(
    "header", ["If,Im,Ic,tag,label", "F,M,C,tag,label", "Father,Mother,Child,Relation,Kin"]
)
def test_the_official_triple_files_are_the_same_data(root, header):
    expected = Dataset.open("fiw-trisubject", root).lists_digest
    (root / "Track2/sample0/val.txt").unlink()
    rows = "".join(",".join(map(str, row)) + "\n" for row in triples("val"))
    text = f"{header}\n" + rows.replace(f"./{FOLDERS['val']}/", "")
    (root / "Track2/val_triplets_reference.csv").write_text(text)
    assert Dataset.open("fiw-trisubject", root).lists_digest == expected


def test_a_missing_mother_is_refused(root):
    (root / FOLDERS["val"] / fiw_face("val", 21, 2)).unlink()
    with pytest.raises(KinbenchError, match="F0021/MID2"):
        Dataset.open("fiw-trisubject", root)
    assert Dataset.open("fiw-trisubject", root, drop_missing=True).dropped_pairs == 4


def test_track_twos_test_faces_are_its_own_and_copies_join_families(root):
    folder, lines = root / "Track2/Test/test-faces", []
    folder.mkdir(parents=True)
    for number, (*faces, tag, label) in enumerate(triples("test")):
        names = [f"face{3 * number + place}.jpg" for place in range(3)]
        for face, name in zip(faces, names, strict=True):
            shutil.copy(root / face, folder / name)
        lines.append(
            " ".join([*(f"./Test/test-faces/{name}" for name in names), tag, f"{label}\n"])
        )
    (root / "Track2/sample0/test.txt").write_text("".join(lines))
    test = Dataset.open("fiw-trisubject", root).splits[0].test
    assert test["second"].str.startswith("Track2/").all()
    assert test["first_family"].nunique() == len(FAMILIES["test"])
    assert test["label"].equals(test["first_family"] == test["second_family"])


def test_average_precision_on_paper():
    # Relatives at ranks 1 and 3: ((1 + 1) / 2 + (1/2 + 2/3) / 2) / 2. A tie puts the relative last.
    found = by_probe(
        np.array([0, 0, 0, 1, 1]), np.array([1, 0, 1, 1, 0], bool), np.array([3, 2, 1, 5, 5])
    )
    assert found["ap"].tolist() == pytest.approx([19 / 24, 1 / 4])
    assert found["rank"].tolist() == [1, 2]


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.integers(0, 5)), min_size=1))
def test_average_precision_is_the_area_under_a_plain_curve(rows):
    found = by_probe(*map(np.array, zip(*rows, strict=True)))
    assert set(found.index) == {probe for probe, kin, _ in rows if kin}
    for probe, precision in found["ap"].items():
        ranked = sorted((-score, kin) for own, kin, score in rows if own == probe)
        hits = np.cumsum([kin for _, kin in ranked])
        curve = np.append(1, hits / np.arange(1, len(hits) + 1)), np.append(0, hits / hits[-1])
        assert precision == pytest.approx(np.trapezoid(*curve))


def test_a_controlled_search_gives_the_same_group_rule_nothing():
    def search(name):
        rows = [
            (
                f"{name}{probe}",
                f"{name}{face}x",
                probe == face,
                *("AB"[each % 2] + "x" for each in (probe, face)),
            )
            for probe, face in product(range(12), repeat=2)
        ]
        pairs = pd.DataFrame(rows, columns=["first", "second", "label", "group", "second_group"])
        return pairs.assign(score=pairs["group"].eq(pairs["second_group"]) * 1.0)

    views = kinbench.score(search("v"), search("t")).views
    for view in (views.published, views.controlled):
        assert view.retrieval.map.value == pytest.approx(1 / 12)
        assert (view.retrieval.rank_5.value, view.retrieval.rank_10.value) == (0, 1)
    assert views.controlled.retrieval.by_group["Ax"].probes == 6
    assert kinbench.score(search("v"), search("t")[1:]).views.published.retrieval is None


def test_retrieval_runs_from_validation_families_to_the_leaderboard(root, tmp_path):
    shutil.copytree(write_kinrace(tmp_path / "races") / "data_files", root / "data_files")
    result = run("fiw-retrieval", root, "teamcnu", settings={"steps": 2})
    found = result.views.published.retrieval
    assert (found.probes, set(found.by_group)) == (4, {"Asian", "Caucasian"})
    assert result.views.published.pairs == 4 * 8 and result.standing == "custom lists"
    kinbench.submit(result, tmp_path / "board")
    assert kinbench.verify(tmp_path / "board", data=root)[0][1:] == (None, True)
    assert "Retrieval, controlled" in cli("leaderboard", tmp_path / "board").stdout
    index = kinbench.leaderboard(tmp_path / "board", format="html", out=tmp_path / "site")
    assert "This protocol is a search" in index.read_text(encoding="utf-8")


def test_retrieval_takes_labelled_probes_and_a_gallery(root):
    probes, gallery = ["Path;Family;Group"], ["path,family,group"]
    for family in range(3):
        for picture in range(2):
            write_image(
                root / f"Track3/probes/s{family}/{picture}.jpg", 1000 + 2 * family + picture
            )
            name = f"gallery/face{2 * family + picture}.jpg"
            write_image(root / "Track3" / name, 1000 + 2 * family + picture)
            gallery.append(f"./{name},{family}.0,asian")
        probes.append(f"probes\\s{family};{family};Asian")
    (root / "Track3/probes.csv").write_text("\n".join(probes))
    with pytest.raises(KinbenchError, match=r"no file .*gallery\.csv"):
        run("fiw-retrieval", root)
    (root / "Track3/gallery.csv").write_text("\n".join(gallery))
    scores = kinbench.read_scores(run("fiw-retrieval", root))
    test = scores[scores["role"].eq("test") & scores["view"].eq("published")]
    assert (len(test), test["label"].sum()) == (18, 6)
    assert set(test["second_group"]) == {"Asian"}
    # The gallery repeats the probe's two pictures, so both have the mean of one and their cosine.
    assert test[test["label"]].groupby("first")["score"].std().max() < 1e-5
    (root / "Track3/gallery.csv").write_text("\n".join(gallery[:-2]))
    with pytest.raises(KinbenchError, match="no face of the probe family 'Track3/2'"):
        run("fiw-retrieval", root)
