"""A run's key, its repeat command and its place in a ranking, which all come from its RunSpec."""

import inspect
import json
import shlex
import shutil
import subprocess
import sys

import pytest

import kinbench
from forked import Command
from helpers import in_process, plugin, write_image, write_kinrace
from kinbench import KinbenchError
from kinbench.api.leaderboard import tables_in
from kinbench.cli.run import run as run_command
from kinbench.leaderboard.entry import Entry
from kinbench.runs.provenance import spec_of
from kinbench.runs.spec import RunOptions
from reference_networks import write_onnx

SHORT = {"steps": 2}


def scores(run):
    return kinbench.read_scores(run)["score"]


def repeated(command, out):
    [again] = json.loads(in_process(*shlex.split(command)[1:], "--out", out, "--json"))
    return kinbench.Result.read(again["folder"])


def test_the_command_has_every_option_with_its_default():
    flags = inspect.signature(run_command).parameters
    for name, default in RunOptions():
        # These are None when left out, so that --tuned can take them from its study.
        expected = None if name in ("protocol", "budget", "align") else default
        assert str(flags[name].default or None) == str(expected or None), name


def test_no_change_gets_a_stale_result(run, root, tmp_path):
    weights, method = (
        tmp_path / "net.onnx",
        plugin(
            tmp_path,
            "import shift\ndef score(self, a, b): return super().score(a, b) * 2",
            base="Cosine",
        ),
    )
    (tmp_path / "shift.py").write_text("")
    write_onnx(weights)
    listing = root / "sample0/test.txt"
    changes = [
        lambda: None,
        lambda: write_image(root / "Test/test-faces/face311.jpg", 999),
        lambda: listing.write_text(listing.read_text().partition("\n")[2]),
        lambda: write_onnx(weights, seed=1),
        lambda: (tmp_path / "mine.py").write_text(
            (tmp_path / "mine.py").read_text().replace("* 2", "* 3")
        ),
        lambda: (tmp_path / "shift.py").write_text("BY = 1"),
    ]
    results = []
    for change in changes:
        change()
        results += run(method, backbone=weights)
    results += run(method, backbone=weights, settings={"steps": 1})
    assert len({result.folder for result in results}) == len(results)
    assert results[4].views.published.threshold == pytest.approx(
        1.5 * results[3].views.published.threshold
    )
    written = (results[5].folder / "result.json").stat().st_mtime_ns
    assert run(method, backbone=weights) == [results[5]]
    assert (results[5].folder / "result.json").stat().st_mtime_ns == written


def test_putting_the_right_images_in_a_lists_rows_gives_a_new_result(run, root):
    listing = root / "sample0/test.txt"
    right = listing.read_text()
    listing.write_text(
        right.replace("face313", "#").replace("face323", "face313").replace("#", "face323")
    )
    [before] = run("cosine")
    listing.write_text(right)
    [after] = run("cosine")
    assert not scores(before).equals(scores(after))
    assert spec_of(before).conditions != spec_of(after).conditions


def test_exchanging_two_image_files_gives_a_new_result(run, root):
    [before] = run("cosine")
    write_image(root / "Test/test-faces/face313.jpg", 323)
    write_image(root / "Test/test-faces/face323.jpg", 313)
    assert not scores(run("cosine")[0]).equals(scores(before))


@pytest.mark.parametrize(
    ("helper", "factor"),
    [
        ("gain.py", "from gain import BY"),
        ("gains/inner/gain.py", "from gains.inner.gain import BY"),
        ("deep.py", "from between import BY"),
        ("named.py", "import importlib; BY = importlib.import_module('named').BY"),
    ],
)
def test_editing_a_plugins_helper_gives_a_new_result(run, tmp_path, helper, factor):
    (tmp_path / helper).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "between.py").write_text("from deep import BY")
    body = f"def score(self, a, b):\n    {factor}\n    return super().score(a, b) * BY"
    method, results = plugin(tmp_path, body, base="Cosine"), []
    for by in (1, 2):
        (tmp_path / helper).write_text(f"BY = {by}")
        results += run(method)
    assert scores(results[1]).equals(2 * scores(results[0]))


@pytest.mark.parametrize(
    "imported",
    [
        "from scale import BY\ndef score(self, a, b):",
        "def score(self, a, b):\n    from scale import BY; self.BY = BY",
    ],
)
def test_two_plugins_keep_their_own_helpers_of_one_name(run, tmp_path, imported):
    methods = []
    for by in (1, 2):
        (folder := tmp_path / str(by)).mkdir()
        (folder / "scale.py").write_text(f"BY = {by}")
        body = f"{imported}\n    return super().score(a, b) * self.BY"
        methods.append(plugin(folder, body, f"Times{by}", "Cosine"))
    once, twice = run(methods)
    assert scores(twice).equals(2 * scores(once))


def test_the_recorded_command_repeats_the_run_bit_for_bit(run, tmp_path):
    [first] = run(seed=3, settings={"steps": 4, "lr": "1e-2", "trained_blocks": "none"})
    done = Command(*shlex.split(first.provenance.command)[1:], "--json", "--out", tmp_path).wait()
    [again] = json.loads(done.stdout)
    assert again["provenance"]["key"] == first.provenance.key
    assert kinbench.read_scores(again["folder"]).equals(kinbench.read_scores(first))
    [other_seed] = run(seed=4, settings=first.provenance.settings)
    assert not kinbench.read_scores(other_seed).equals(kinbench.read_scores(first))


def test_the_commands_of_std_rows_and_from_runs_repeat_them(run, root, tmp_path):
    _, by_std = run("kfc-debias", "kinrace", data=write_kinrace(root), settings=SHORT, seed=5)
    [moved] = run([], from_run=by_std.folder)
    for result in (by_std, moved):
        again = repeated(result.provenance.command, tmp_path / "again")
        assert (again.method, again.provenance.key) == ("kfc-debias@std", result.provenance.key)
        assert scores(again).equals(scores(result))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_an_entrys_command_trains_the_model_that_it_evaluates(run, root, tmp_path, monkeypatch):
    [trained] = run("teamcnu", "kinrace", data=write_kinrace(root), settings=SHORT, seed=5)
    [moved] = run([], from_run=trained.folder)
    entry = Entry.read(kinbench.submit(moved, tmp_path / "board"))
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.setenv("KINBENCH_DATA", str(root))
    monkeypatch.chdir(elsewhere)
    for line in entry.result.provenance.command.splitlines():
        script = f'kinbench() {{ printf "%s\\n" "$@"; }}; {line}'
        in_process(*subprocess.check_output(["sh", "-c", script], text=True).splitlines())
    [again] = elsewhere.glob("runs/fiw/*")
    assert scores(again).equals(scores(moved))


@pytest.fixture
def detectors(tmp_path, monkeypatch):
    """Two detector files that find no face."""
    monkeypatch.setattr("kinbench.data.alignment.Aligner.__init__", lambda *_: None)
    monkeypatch.setattr("kinbench.data.alignment.Aligner.align", lambda *_: None)
    for name in "ab":
        (tmp_path / f"{name}.onnx").write_text(name)
    return tmp_path / "a.onnx", tmp_path / "b.onnx"


def test_from_uses_the_runs_own_detector(run, root, detectors):
    [trained] = run(settings=SHORT, align="auto", detector=detectors[0])
    options = {"data": write_kinrace(root), "from_run": trained.folder, "align": "auto"}
    [moved] = run([], "kinrace", **options)
    assert moved.provenance.detector_sha256 == kinbench.file_digest(detectors[0])
    shutil.copy(detectors[1], detectors[0])
    with pytest.raises(KinbenchError, match="no longer at"):
        run([], "kinrace", **options)


def rankings(board):
    ranked = (table for table in tables_in(board) if table.columns[0] == "Rank")
    return [table for table in ranked if not table.title.startswith("Accuracy")]


def test_runs_under_other_conditions_rank_apart(run, root, tmp_path, detectors):
    base = {"settings": SHORT, "align": "auto", "detector": detectors[0], "precision": "float32"}
    changes = [
        {"align": "never"},
        {"align": "always"},
        {"detector": detectors[1]},
        {"precision": "bfloat16"},
        {"settings": {"steps": 3}},
        {"budget": "paper"},
    ]
    results = [*run(seed=[0, 1], **base)]
    results += [run(seed=2, **base | change)[0] for change in changes]
    write_image(root / "Test/test-faces/face311.jpg", 999)
    results += run(seed=2, **base)
    entries = [Entry.read(kinbench.submit(each, tmp_path / "board")) for each in results]
    tables = rankings(tmp_path / "board")
    assert sorted(table.rows[0][table.columns.index("Seeds")] for table in tables) == [*"11111112"]
    assert len({table.title for table in tables}) == len(tables)
    command = entries[-2].result.provenance.command
    assert all(part in command for part in ("--budget paper", "--set steps=2", "--detector a.onnx"))


def test_seeds_of_different_code_are_never_pooled(run, tmp_path):
    for seed, board in enumerate(("board", "another")):
        [result] = run(plugin(tmp_path, f"version = {seed}", base="Cosine"), seed=seed)
        kinbench.submit(result, tmp_path / board)
    with pytest.raises(KinbenchError, match="other settings or source code"):
        kinbench.submit(result, tmp_path / "board")
    shutil.copytree(tmp_path / "another", tmp_path / "board", dirs_exist_ok=True)
    [table] = rankings(tmp_path / "board")
    assert [row[table.columns.index("Seeds")] for row in table.rows[:2]] == ["1", "1"]


def test_a_plugin_that_ignores_its_backbone_is_not_labelled_with_it(run, tmp_path):
    pixels = plugin(
        tmp_path, "def encode(self, faces): return faces.flatten(1).float()", base="Cosine"
    )
    results = run([pixels, "cosine"])
    assert [result.backbone for result in results] == [None, "random:tiny"]
    for result in results:
        kinbench.submit(result, tmp_path / "board")
    assert sorted("no backbone" in table.title for table in rankings(tmp_path / "board")) == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    "words",
    [
        "run --from a --from b",
        "run --protocol demo --protocol=fiw",
        "run --set lr=1 --set lr=2",
        "run --set trained-blocks=1 --set trained_blocks=2",
        "run --slurm time=1 --slurm time=2",
        "score --validation a --test b --test c",
        "data check --protocol demo --protocol fiw",
    ],
)
def test_an_option_given_two_values_is_refused(words):
    with pytest.raises(KinbenchError, match="takes one value, and was given"):
        in_process(*words.split())


def test_the_leaderboard_function_is_not_hidden_by_the_package_of_its_name():
    assert "kinbench.leaderboard.entry" in sys.modules
    assert callable(kinbench.leaderboard)
