import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import kinbench
from forked import Command
from helpers import DISTINCT_METHODS, plugin, write_image, write_kinrace
from kinbench import KinbenchError, registry
from kinbench.runs.dataset import Dataset

SHORT = {"steps": 4}


@pytest.mark.parametrize("method", [name for name in DISTINCT_METHODS if "fair" not in name])
def test_every_method_beats_its_untrained_self_on_the_demo(demo_runs, method):
    training = demo_runs[method].training
    assert training.validation_auc > training.untrained_validation_auc + 0.03
    # One or two fits in closed form see each of the demo's 2,400 training faces.
    assert (0.6 * 6000 if training.steps > 2 else 2399) < training.faces <= 6000
    assert demo_runs[method].views.controlled.accuracy.low > 0.5


def test_a_run_folder_is_whole_and_marked(demo_runs):
    result = demo_runs["kfc-adversarial"]
    files = {"result.json", "scores.parquet", "checkpoint.safetensors", "log.jsonl", "report.html"}
    assert {file.name for file in result.folder.iterdir()} == files | {"best-std", ".locks"}
    log = [json.loads(line) for line in (result.folder / "log.jsonl").read_text().splitlines()]
    assert result.training.selected_step == max(log, key=lambda line: line["auc"])["step"]
    assert (
        demo_runs["kfc-adversarial@std"].training.selected_step
        == min(log[1:], key=lambda line: line["group_std"])["step"]
    )
    assert result.views.published.strongest_control[0] == "same_group"
    assert {
        result.views.controlled.controls[name].accuracy.value for name in ("same_group", "one_face")
    } == {0.5}


def test_a_report_is_marked_and_holds_its_plots(plots, tmp_path):
    [result] = kinbench.run(method="teamcnu", settings=SHORT, out=tmp_path, device="cpu")
    page = (result.folder / "report.html").read_text()
    assert "SYNTHETIC" in page and page.count("data:image/svg+xml") == page.count("<img") == 9


def test_nothing_is_fitted_on_test_pairs(run, root):
    [before] = run(settings=SHORT)
    for seed, image in enumerate((root / "Test").rglob("*.jpg")):
        write_image(image, 9000 + seed)
    [after] = run(settings=SHORT)
    torch.testing.assert_close(
        *(load_file(each.folder / "checkpoint.safetensors") for each in (before, after)),
        atol=0,
        rtol=0,
    )
    for view in ("published", "controlled"):
        assert before.views[view].threshold == pytest.approx(after.views[view].threshold, abs=1e-6)
    assert before.views.published.auc != after.views.published.auc


def test_indexed_scores_equal_pair_by_pair_ones(run, root):
    [result] = run(settings=SHORT, precision="float32")
    dataset, backbone = Dataset.open("fiw", root), kinbench.load_backbone("random:tiny")
    weights = load_file(result.folder / "checkpoint.safetensors")
    backbone.load_state_dict(
        {
            key.removeprefix("model/backbone."): value
            for key, value in weights.items()
            if "backbone" in key
        }
    )
    faces = dataset.faces(dataset.names, align="never", detector="")
    for first, second, score in kinbench.read_scores(result)[
        ["first", "second", "score"]
    ].to_numpy()[::7]:
        pixels = torch.from_numpy(faces.take(np.array([faces.number[first], faces.number[second]])))
        assert torch.cosine_similarity(
            *backbone(pixels.permute(0, 3, 1, 2)).embedding, dim=0
        ).item() == pytest.approx(score, abs=1e-5)


def test_failures_leave_the_other_results(root, tmp_path):
    methods = [
        plugin(
            tmp_path, "def loss(self, batch): return super().loss(batch) * torch.nan", "Diverges"
        ),
        plugin(tmp_path, "def loss(self, batch): raise torch.OutOfMemoryError('CUDA')", "Greedy"),
        plugin(tmp_path, "def encode(self, faces): return 1 / 0", "Raises"),
        plugin(tmp_path, "import not_installed", "Broken"),
        "kfc-multitask",
        "cosine",
    ]
    options = [
        "--protocol",
        "fiw",
        "--data",
        root,
        "--backbone",
        "random:tiny",
        "--align",
        "never",
        "--set",
        "steps=4",
    ]
    done = Command(
        "run",
        *options,
        *(f"--method={each}" for each in methods),
        "--json",
        f"--out={tmp_path}",
    ).wait()
    assert (done.returncode, [each["method"] for each in json.loads(done.stdout)]) == (
        1,
        ["cosine"],
    )
    for phrase in (
        "Training diverged",
        "--set pairs=12",
        "ZeroDivisionError",
        "not_installed",
        "needs race labels",
    ):
        assert phrase in done.stderr
    assert "Traceback" not in done.stderr


def test_a_run_of_all_methods_goes_on_without_those_that_need_races(run, capsys, monkeypatch):
    monkeypatch.setattr(registry, "built_in", lambda kind: ["kfc-grl", "kfc-debias", "cosine"])
    assert [result.method for result in run([], settings=SHORT)] == ["cosine", "kfc-debias"]
    assert "Skipped: kfc-grl needs race labels" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "teamcun"}, "Did you mean 'teamcnu'"),
        ({"protocol": "kinrase"}, "Did you mean 'kinrace'"),
        ({"settings": {"temprature": 1}}, "Did you mean 'temperature'"),
        ({"settings": {"lr": "-1"}}, "lr: Input should be greater than 0"),
        ({"budget": "papers"}, "Did you mean 'paper'"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
    ],
)
def test_mistakes_are_named(run, options, message):
    with pytest.raises(KinbenchError, match=message):
        run(**options)


def test_from_evaluates_a_trained_run_and_refuses_a_leak(run, root, tmp_path):
    [trained] = run(settings=SHORT)
    [moved] = run([], "kinrace", data=write_kinrace(root), from_run=trained.folder)
    assert (moved.method, moved.trained_on, moved.training) == ("teamcnu", "fiw", trained.training)
    published = [
        kinbench.read_scores(each).query("view == 'published'")["score"]
        for each in (trained, moved)
    ]
    np.testing.assert_allclose(*published, atol=1e-6)

    (root / "swapped.toml").write_text(
        '[lists]\nvalidation = "sample0/test.txt"\ntest = "sample0/train_sort.txt"\n'
    )
    with pytest.raises(
        KinbenchError, match=r"Leak: 12 families are in both the training or selection"
    ):
        run([], root / "swapped.toml", from_run=trained.folder)
    [from_file] = run(plugin(tmp_path), settings=SHORT)
    with pytest.raises(KinbenchError, match="If you trust it, add --method"):
        run([], from_run=from_file.folder)


def test_from_tells_apart_two_selections_of_one_checkpoint(run, root):
    trained = run("kfc-debias", "kinrace", data=write_kinrace(root), settings={"steps": 1})
    moved = [run([], from_run=each.folder)[0].method for each in trained]
    assert moved == ["kfc-debias", "kfc-debias@std"]


def test_an_ensemble_averages_models_that_hold_out_families(run):
    [result] = run("ustc-nelslip", settings={"steps": 2, "ensemble": 3, "loss": "focal"})
    members = [
        kinbench.engine.checkpoints.describe(file)
        for file in sorted(result.folder.glob("checkpoint-member*"))
    ]
    assert [member["training"]["families"] for member in members] == [8, 8, 8]


def test_an_ensembles_angles_come_from_all_its_members(run, root, tmp_path):
    """The first member gives all faces one vector, and the second vectors at right angles."""
    body = """\
@classmethod
def ensemble_size(cls, config): return 2
def __init__(self, *arguments):
    super().__init__(*arguments)
    self.register_buffer("second", torch.tensor(len(list(self.folder.rglob("*-member0*"))) > 0))
def embedding(self, encodings):
    return torch.eye(len(encodings)) if self.second else torch.ones(len(encodings), 1)
"""
    body += f"import pathlib; folder = pathlib.Path({str(tmp_path)!r})"
    [result] = run(plugin(tmp_path, body, base="Cosine"), "kinrace", data=write_kinrace(root))
    # A family's four faces have the mean cosine 1/2, so each has the cosine √(5/8) with its centre.
    assert [each.intra.value for each in result.angles.values()] == pytest.approx(
        [37.761] * 2, abs=1e-3
    )


def test_training_that_reverses_every_score_is_called_worse_than_untrained(
    run, monkeypatch, capsys
):
    aucs = iter([0.6, 0.0])
    monkeypatch.setattr(
        "kinbench.engine.trainer.validation_summary", lambda *_: (next(aucs), 0.5, 0.0)
    )
    run(settings={"steps": 1}, budget="paper")
    assert (
        "worse than untrained: its validation AUC fell from 0.600 to 0.000"
        in capsys.readouterr().err
    )


def test_the_demo_and_the_gpu_benchmarks_need_no_detector_libraries(tmp_path):
    program = """
import importlib.metadata as metadata, sys
absent, installed = ("onnxruntime", "onnx", "cv2"), metadata.version
sys.modules.update(dict.fromkeys(absent))
metadata.version = lambda name: installed(name + "-absent" * (name in absent))
import kinbench, test_evaluation_speed, test_training_speed
[result] = kinbench.run(method="cosine", out=sys.argv[1])
print(*result.provenance.versions)
"""
    benchmarks = Path(__file__).parents[1] / "benchmarks"
    command = [sys.executable, "-c", program, tmp_path]
    recorded = subprocess.check_output(command, cwd=benchmarks, text=True).split()
    assert "torch" in recorded
    assert "onnxruntime" not in recorded


def test_listing_scoring_and_reporting_never_import_torch(demo_runs, tmp_path):
    program = """
import sys, kinbench, kinbench.cli.main
run, board = sys.argv[1:]
assert "teamcnu" in [each["name"] for each in kinbench.list()["methods"]]
scores = kinbench.read_scores(run)
testing = scores["role"] == "test"
kinbench.score(scores[~testing], scores[testing], out=board + "/scored")
kinbench.audit(protocol="demo"), kinbench.compare(run, run)
kinbench.Result.read(run)._repr_html_(), kinbench.plot
kinbench.submit(run, board), kinbench.verify(board)
kinbench.leaderboard(board, format="html", out=board + "/site")
print("torch" in sys.modules)
"""
    assert (
        subprocess.check_output(
            [sys.executable, "-c", program, demo_runs["cosine"].folder, tmp_path], text=True
        )
        == "False\n"
    )
