"""Datasets as they are downloaded, and what is refused."""

import shutil
import subprocess

import pandas as pd
import pytest

import kinbench
from forked import Command
from helpers import (
    FOLDERS,
    TINY,
    fiw_rows,
    write_fiw_images,
    write_image,
    write_kinrace,
    write_teamcnu,
)
from kinbench import KinbenchError, Spec
from kinbench.data.root import blob_id
from kinbench.runs.dataset import Dataset
from kinbench_protocols.fiw import FIW


@pytest.fixture
def root(tmp_path):
    return write_teamcnu(tmp_path / "data")


def contents(root, protocol="fiw"):
    """Each list's pairs by the content of their images."""
    dataset = Dataset.open(protocol, root)
    return {
        role: [
            (dataset.digests[a], dataset.digests[b], *rest)
            for a, b, *rest in table[["first", "second", "label", "relation"]].to_numpy()
        ]
        for role, table in dataset.tables()
    }


def edit(file, old, new, count=-1):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, count))


def append(file, text):
    file.write_text(file.read_text() + text)


def test_facors_names_are_the_same_data(root, tmp_path):
    folders = FOLDERS | {"test": "Test_A/test-faces"}
    assert contents(write_teamcnu(tmp_path / "facor", folders, "_A")) == contents(root)


@pytest.mark.parametrize("top", ["", "track-I/"])
def test_the_official_csv_files_are_the_same_data(root, tmp_path, top):
    other = tmp_path / "rfiw"
    write_fiw_images(other, {part: f"{top}{part}-faces" for part in FOLDERS})
    (other / f"{top}train-faces/F0001/MID1/Thumbs.db").write_text("not a face")
    train, val, test = (
        pd.DataFrame(fiw_rows(part), columns=["p1", "p2", "ptype", "labels", "fid1", "fid2"])
        for part in FOLDERS
    )
    members = train.assign(**{side: train[side].str.rpartition("/")[0] for side in ("p1", "p2")})
    members[["p1", "p2", "ptype"]].to_csv(other / f"{top}train-pairs.csv", index=False)
    val.drop(columns="labels").to_csv(other / f"{top}val-pairs.csv", index=False)
    test[["p1", "p2", "ptype"]].to_csv(other / f"{top}test_competition.csv", index_label="index")
    test[["labels"]].to_csv(other / f"{top}ref.csv", index=False)
    assert contents(other) == contents(root)

    append(other / f"{top}train-pairs.csv", "F0001/MID1,F0001/MID9,fs\n")
    with pytest.raises(KinbenchError, match=r"no folder or no images: .*F0001/MID9"):
        contents(other)


def test_case_slashes_and_links_change_nothing(root, tmp_path):
    clean, digest = contents(root), Dataset.open("fiw", root).lists_digest
    (root / "Test/test-faces/face311.jpg").rename(root / "Test/test-faces/face311.JPG")
    shutil.move(root / "Train", tmp_path / "elsewhere")
    (root / "Train").symlink_to(tmp_path / "elsewhere")
    edit(root / "sample0/val.txt", "Validation/val-faces/", ".\\validation\\Val-Faces\\")
    edit(root / "sample0/test.txt", "face312.jpg", "FACE312.jpg", 1)
    assert contents(root) == clean
    assert Dataset.open("fiw", root).lists_digest == digest


@pytest.mark.parametrize(
    "path", ["../outside.jpg", "/etc/outside.jpg", "C:\\outside.jpg", "Test/../../outside.jpg"]
)
def test_a_list_cannot_leave_the_data_folder(root, path):
    write_image(root.parent / "outside.jpg", 0)
    edit(root / "sample0/test.txt", "Test/test-faces/face311.jpg", path, 1)
    with pytest.raises(KinbenchError, match=r"test.txt, line 1: .* leads out"):
        Dataset.open("fiw", root)


def test_missing_images_are_refused_and_dropping_them_is_opt_in(root, tmp_path):
    for number in (311, 312):
        (root / f"Test/test-faces/face{number}.jpg").unlink()
    with pytest.raises(
        KinbenchError,
        match=r"(?s)2 of the 112 images.*face311.*4 of 32 kin pairs and 4 of 32 "
        r"non-kin.*--drop-missing",
    ):
        Dataset.open("fiw", root)
    [result] = kinbench.run("fiw", "cosine", data=root, drop_missing=True, out=tmp_path, **TINY)
    assert (result.dropped_pairs, result.views.published.pairs, result.standing) == (
        8,
        56,
        "custom lists",
    )


def test_every_unreadable_image_is_named_before_training(root, tmp_path):
    cut, empty = root / "Test/test-faces/face311.jpg", next((root / "Train").rglob("*.jpg"))
    cut.write_bytes(cut.read_bytes()[:-60])
    empty.write_bytes(b"")
    with pytest.raises(KinbenchError, match="2 images cannot be read") as refusal:
        kinbench.run("fiw", "teamcnu", data=root, out=tmp_path / "runs", **TINY)
    assert str(cut) in str(refusal.value) and str(empty) in str(refusal.value)
    assert not (tmp_path / "runs").exists()


def test_leaks_are_refused(root):
    train = root / "sample0/train_sort.txt"
    clean = train.read_text()
    append(train, "99 Test/test-faces/face311.jpg Test/test-faces/face313.jpg fs 1\n")
    with pytest.raises(KinbenchError, match=r"Leak: 1 families are in both train and test"):
        Dataset.open("fiw", root)
    train.write_text(clean)
    shutil.copy(root / "Test/test-faces/face311.jpg", next((root / "Train").rglob("*.jpg")))
    with pytest.raises(KinbenchError, match=r"Leak: 1 images, under two names.*face311"):
        Dataset.open("fiw", root)
    train.unlink()
    (root / "train_relationships.csv").write_text(
        "p1,p2\nF0001/MID1,F0001/MID3\nF0021/MID1,F0021/MID3\n"
    )
    with pytest.raises(
        KinbenchError, match=r"Leak: 1 families are in both train and validation \(F0021\)"
    ):
        Dataset.open("fiw", root)


def test_official_lists_run_with_their_flaws_and_others_do_not(root, monkeypatch):
    append(
        root / "sample0/test.txt",
        "64 Test/test-faces/face313.jpg Test/test-faces/face311.jpg fs 0\n",
    )
    with pytest.raises(KinbenchError, match=r"test.txt, line 1 and line 65 label"):
        Dataset.open("fiw", root)

    spec = FIW.spec.model_dump()
    for listed in spec["lists"].values():
        if (file := root / listed["paths"][0]).exists():
            listed["blob"] = blob_id(file.read_bytes())
    monkeypatch.setattr(FIW, "spec", Spec.model_validate(spec))
    edit(root / "sample0/test.txt", "\n", "\r\n")
    assert Dataset.open("fiw", root).official
    assert not Dataset.from_lists("fiw", root, {"relation": ""}).official
    assert kinbench.audit(protocol="fiw", data=root).lists["test"].contradictory_lines == [1, 65]


def test_a_released_validation_list_keeps_its_flaws_when_it_also_selects(root, monkeypatch):
    (root / "sample0/val_choose.txt").unlink()
    listing = root / "sample0/val.txt"
    append(listing, listing.read_text().partition("\n")[0][:-1] + "0\n")
    spec = FIW.spec.model_dump()
    spec["lists"]["validation"]["blob"] = blob_id(listing.read_bytes())
    monkeypatch.setattr(FIW, "spec", Spec.model_validate(spec))
    assert len(Dataset.open("fiw", root).splits[0].select) == 65


def test_blob_ids_are_gits(root):
    file = root / "sample0/test.txt"
    assert (
        blob_id(file.read_bytes())
        == subprocess.check_output(["git", "hash-object", file], text=True).strip()
    )


def test_fiw_takes_races_from_kinraces_lists(root):
    assert set(Dataset.open("fiw", root).splits[0].test["group"]) == {""}
    split = Dataset.open("fiw", write_kinrace(root)).splits[0]
    for pairs, part in ((split.train, "train"), (split.test, "test")):
        expected = [
            [("Asian", "Caucasian")[family % 2] for family in row[4:]] for row in fiw_rows(part)
        ]
        assert pairs[["group", "second_group"]].to_numpy().tolist() == expected


def test_full_fiw_follows_the_family_trees(tmp_path):
    trees = [
        "MID,1,2,3,4,5,Name,Gender\n1,0,5,4,4,4,a,male\n2,5,0,4,4,4,b,Female\n3,1,1,0,2,2,c,m\n4,1,1,2,0,2,d,F\n5,1,1,2,2,0,e,f\n",
        "0,1,2,3,4,Gender,Name\n1,0,5,4,4,M,a\n2,5,0,4,4,F,b\n3,1,1,0,2,M,c\n4,1,1,2,0,F,d\n",
    ]
    for family in range(1, 11):
        for member in range(1, 5):
            write_image(
                tmp_path / f"FIDs/F{family:04}/MID{member}/P{family}{member}_face0.jpg",
                10 * family + member,
            )
        (tmp_path / f"FIDs/F{family:04}/mid.csv").write_text(trees[family % 2])
    dataset = Dataset.open("fiw", tmp_path)
    train = dataset.splits[0].train
    members = {
        (a.split("/")[2], b.split("/")[2], tag)
        for a, b, tag in train[["first", "second", "relation"]].to_numpy()
    }
    assert members == {
        ("MID1", "MID3", "fs"),
        ("MID1", "MID4", "fd"),
        ("MID2", "MID3", "ms"),
        ("MID2", "MID4", "md"),
        ("MID3", "MID4", "sibs"),
    }
    assert (len(train), dataset.official) == (30, False)


def test_ub_kinface_has_five_family_disjoint_folds(tmp_path):
    for number in range(600):
        suffix = "JPG" if number % 200 == 49 else "jpg"
        write_image(
            tmp_path / f"KinFace_V2/0{number // 200 + 1}/{number % 200 + 1}.{suffix}", number
        )
    splits = Dataset.open("ubkinface", tmp_path).splits
    tested = pd.concat(split.test for split in splits)
    assert tested.groupby(["subset", "group", "label"]).size().tolist() == [100] * 8
    assert (tested["label"] == (tested["first_family"] == tested["second_family"])).all()
    for split in splits:
        families = [
            {*pairs["first_family"], *pairs["second_family"]}
            for pairs in (split.train, split.validation, split.test)
        ]
        assert ([len(each) for each in families], len(set.union(*families))) == ([120, 40, 40], 200)
    [result] = kinbench.run(
        "ubkinface", "teamcnu", data=tmp_path, settings={"steps": 2}, out=tmp_path / "runs", **TINY
    )
    view = result.views.published
    assert (set(view.by_subset), set(view.by_group)) == (
        {"young parent", "old parent"},
        {"Asian", "non-Asian"},
    )
    assert len(view.fold_thresholds) == len(list(result.folder.glob("checkpoint-fold*"))) == 5


def test_a_users_own_faces_run_from_a_toml_file(tmp_path):
    rows = ["First;Second;Label;Group"]
    for family in range(20):
        for member in range(2):
            write_image(tmp_path / f"фото/{family} {member}.png", 2 * family + member)
        rows.append(f"фото\\{family} 0.png;фото\\{family} 1.png;TRUE;{('NA', 'EU')[family % 2]}")
    (tmp_path / "pairs.csv").write_text("\n".join(rows), encoding="utf-8-sig")
    (tmp_path / "mine.toml").write_text('[lists]\npairs = "pairs.csv"\n')
    [result] = kinbench.run(tmp_path / "mine.toml", "cosine", out=tmp_path / "runs", **TINY)
    assert (result.protocol, result.standing, list(result.views.controlled.by_group)) == (
        "mine",
        "custom lists",
        ["EU", "NA"],
    )
    (tmp_path / "mine.toml").write_text('[list]\npairs = "pairs.csv"\n')
    with pytest.raises(KinbenchError, match="Did you mean 'lists'"):
        kinbench.data.check(tmp_path / "mine.toml")


def test_without_data_a_protocol_says_where_to_get_it(tmp_path):
    done = Command("run", "--protocol", "kinrace", "--data", tmp_path).wait()
    assert (done.returncode, done.stdout) == (2, "")
    for phrase in (
        "Train/train-faces",
        "fulab.sites.northeastern.edu",
        "Family101",
        "cleaned copy: https://drive.google.com/",
        "`--protocol demo` needs no data",
    ):
        assert phrase in done.stderr
    assert "Traceback" not in done.stderr


def test_data_check_says_what_is_found_and_missing(root):
    reports = {report.protocol: report for report in kinbench.data.check(data=root)}
    assert reports["fiw"].problem is None and "112 of 112 images" in reports["fiw"].found
    assert "kinbench data lists" in reports["kinrace"].problem
    assert kinbench.data.prepare("fiw", root, align="never")["resized"] == 112


def test_data_check_sends_kinraces_users_to_its_authors_cleaned_images(root):
    [ready] = kinbench.data.check("kinrace", write_kinrace(root))
    (root / "Test/test-faces/face311.jpg").unlink()
    [lacking] = kinbench.data.check("kinrace", root)
    assert "drive.google.com" in ready.found[-1] and "drive.google.com" in lacking.problem
