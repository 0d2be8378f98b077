"""What each release stored must open, whole, in every later one.

tests/stored/ has a folder for each set of format versions: a synthetic run, entry and study.
Never change one. When a format changes, add a folder with `python tests/test_stored.py NAME`.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import kinbench
from helpers import TINY, write_kinrace
from kinbench import KinbenchError, Result
from kinbench.engine import checkpoints
from kinbench.leaderboard.entry import ENTRY_VERSION, Entry, entry_folders
from kinbench.result import SCHEMA_VERSION
from kinbench.runs.folder import TABLE_VERSION

STORED = Path(__file__).with_name("stored")
each_sample = pytest.mark.parametrize("sample", sorted(STORED.glob("*")), ids=lambda p: p.name)


def run_on_made_up_faces(folder, **options):
    (folder / "sample.py").write_text(
        "from kinbench_protocols.kinrace import KinRace\nclass Sample(KinRace): synthetic = True\n"
    )
    options |= {"data": write_kinrace(folder / "data"), "out": folder, "precision": "float32"}
    return kinbench.run(f"{folder}/sample.py:Sample", **options, **TINY)[0]


def holds(opened, stored):
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    return opened == stored


def test_the_current_versions_have_a_sample():
    versions = SCHEMA_VERSION, TABLE_VERSION, checkpoints.CHECKPOINT_VERSION, ENTRY_VERSION
    assert (STORED / "result{}-tables{}-checkpoint{}-entry{}".format(*versions)).is_dir()


@each_sample
def test_a_result_and_its_scores_open_whole(sample):
    result = Result.read(sample / "run")
    assert holds(
        result.model_dump(mode="json"), json.loads((sample / "run/result.json").read_text())
    )
    test = kinbench.read_scores(result).query("role == 'test' and view == 'published'")
    right = (test["score"] >= result.views.published.threshold) == test["label"]
    assert right.mean() == pytest.approx(result.views.published.accuracy.value)


@each_sample
def test_a_checkpoint_gives_its_scores_again(sample, tmp_path):
    again = run_on_made_up_faces(tmp_path, from_run=sample / "run")
    tables = (kinbench.read_scores(each) for each in (again, sample / "run"))
    scores = (table.query("view == 'published'")["score"] for table in tables)
    np.testing.assert_allclose(*scores, atol=0.01)


@each_sample
def test_an_entry_opens_verifies_and_ranks(sample):
    [folder] = entry_folders(sample / "leaderboard")
    assert Entry.read(folder).result.views == Result.read(sample / "run").views
    assert [each.problem for each in kinbench.verify(sample / "leaderboard")] == [None]
    assert "teamcnu" in kinbench.leaderboard(sample / "leaderboard")


@pytest.mark.parametrize("file", sorted(STORED.glob("*/study.json")), ids=lambda p: p.parent.name)
def test_a_study_opens_whole(file):
    stored = json.loads(file.read_text()) | {"folder": str(file.parent)}
    assert holds(kinbench.Study.read(file).model_dump(mode="json"), stored)


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"schema_version": SCHEMA_VERSION + 1}))
    with pytest.raises(KinbenchError, match="from a later kinbench"):
        Result.read(tmp_path)


def store_sample(sample):
    with TemporaryDirectory() as scratch:
        result = run_on_made_up_faces(Path(scratch), method="teamcnu", settings={"steps": 4})
        shutil.copytree(
            result.folder, sample / "run", ignore=shutil.ignore_patterns(".*", "*.html")
        )
        study = kinbench.tune("demo", "teamcnu", 1, settings={"steps": 1}, out=scratch)
        seen = {name: each[:2] for name, each in study.seen.items()}
        study.model_copy(update={"folder": Path(os.path.relpath(sample)), "seen": seen}).save()
    kinbench.submit(sample / "run", sample / "leaderboard")


if __name__ == "__main__":
    store_sample(STORED / sys.argv[1])
