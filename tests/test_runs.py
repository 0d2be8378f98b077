import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import kinbench
from helpers import TINY, cli, plugin, write_image, write_kinrace, write_teamcnu
from kinbench import KinbenchError, registry
from kinbench.backbones.catalogue import find_backbone
from kinbench.data.samplers import TrainingSet
from kinbench.engine.device import Device
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.methods import build, configure, load_method, training_info
from kinbench.engine.scoring import Scorer
from kinbench.engine.step import Stepper
from kinbench.engine.trainer import Plan, Trainer
from kinbench.runs.dataset import Dataset
from reference_networks import arcface

TRAINED = [name for name in registry.built_in("method") if name != "cosine"]
SHORT = {"steps": 4}


@pytest.fixture
def root(tmp_path):
    return write_teamcnu(tmp_path / "data")


@pytest.fixture
def run(root, tmp_path):
    def on_made_up_fiw(method="teamcnu", protocol="fiw", **options):
        return kinbench.run(
            protocol, method, **{"data": root, "out": tmp_path / "runs", **TINY, **options}
        )

    return on_made_up_fiw


@pytest.mark.parametrize("method", TRAINED)
def test_every_method_beats_its_untrained_self_on_the_demo(demo_runs, method):
    training = demo_runs[method].training
    assert training.validation_auc > training.untrained_validation_auc + 0.03
    # A fit in closed form sees each of the demo's 2,400 training faces once.
    assert (0.6 * 6000 if training.steps > 1 else 2399) < training.faces <= 6000
    assert demo_runs[method].views.controlled.accuracy.low > 0.5


def test_a_run_folder_is_whole_and_marked(demo_runs):
    result = demo_runs["kfc-adversarial"]
    files = {"result.json", "scores.parquet", "checkpoint.safetensors", "log.jsonl", "report.html"}
    assert {file.name for file in result.folder.iterdir()} == files | {"best-std", ".locks"}
    log = [json.loads(line) for line in (result.folder / "log.jsonl").read_text().splitlines()][1:]
    assert result.training.selected_step == max(log, key=lambda line: line["auc"])["step"]
    assert (
        demo_runs["kfc-adversarial@std"].training.selected_step
        == min(log, key=lambda line: line["group_std"])["step"]
    )
    page = (result.folder / "report.html").read_text()
    assert "SYNTHETIC" in page and page.count("data:image/svg+xml") == page.count("<img") == 8
    assert result.views.published.strongest_control[0] == "same_group"
    assert {
        result.views.controlled.controls[name].accuracy.value for name in ("same_group", "one_face")
    } == {0.5}


def test_the_recorded_command_repeats_the_run_bit_for_bit(run, tmp_path):
    [first] = run(seed=3, settings={"steps": 4, "lr": "1e-2", "trained_blocks": "none"})
    done = cli(
        *shlex.split(first.provenance.command)[1:],
        "--device",
        "cpu",
        "--json",
        cwd=tmp_path / "data",
    )
    [again] = json.loads(done.stdout)
    assert again["provenance"]["key"] == first.provenance.key
    assert kinbench.read_scores(tmp_path / "data" / again["folder"]).equals(
        kinbench.read_scores(first)
    )
    [other_seed] = run(seed=4, settings=first.provenance.settings)
    assert not kinbench.read_scores(other_seed).equals(kinbench.read_scores(first))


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


def test_no_change_gets_a_stale_result(run, root, tmp_path):
    weights, method = (
        tmp_path / "net.pth",
        plugin(
            tmp_path,
            "import shift\ndef score(self, a, b): return super().score(a, b) * 2",
            base="Cosine",
        ),
    )
    (tmp_path / "shift.py").write_text("")
    torch.save(dict(arcface(torch.zeros(1, 3, 112, 112))[0]), weights)
    listing = root / "sample0/test.txt"
    changes = [
        lambda: None,
        lambda: write_image(root / "Test/test-faces/face311.jpg", 999),
        lambda: listing.write_text(listing.read_text().partition("\n")[2]),
        lambda: torch.save(dict(arcface(torch.zeros(1, 3, 112, 112))[0]), weights),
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
    done = cli(
        "run",
        *options,
        *(f"--method={each}" for each in methods),
        "--json",
        check=False,
        cwd=tmp_path,
    )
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


def trainer_for(name, backbone, settings=None, *, quick):
    dataset, (name, method), device = (
        Dataset.open("demo", None),
        load_method(name),
        Device.choose("cpu"),
    )
    training = TrainingSet.of(dataset.splits[0].train)
    config = configure(name, method, settings or {}, quick=quick, from_scratch=quick)
    model = build(method, config, find_backbone(backbone), training_info(training), device, 0)
    faces = DeviceFaces(dataset.faces(dataset.names, align="never", detector=""), device)
    return Trainer(
        Scorer(model, faces), training, dataset.splits[0].select, Plan(seed=0, faces=None)
    )


def take_a_step(trainer, stage, **options):
    draw = next(stage.sampler.draws(trainer.training, np.random.default_rng(0)))
    return Stepper(trainer.scorer, stage, **options)(trainer.batch(draw))


@pytest.mark.parametrize(
    ("method", "backbone"),
    [
        *((name, "random:iresnet100") for name in TRAINED),
        ("ustc-nelslip", "random:vggface2-senet50"),
    ],
)
def test_every_method_steps_at_the_papers_shapes(method, backbone):
    trainer = trainer_for(method, backbone, {"pairs": 2, "faces": 4, "kin_pairs": 2}, quick=False)
    if method.startswith("kfc"):
        assert trainer.method.projection[0].weight.shape == (1024, 25600)
    for stage in trainer.stages:
        if isinstance(stage, kinbench.Fit):
            features = trainer.scorer.encode(np.arange(8), stage.encode)
            stage.fit(features, kinbench.Labels(*(torch.arange(8) // n for n in (2, 1, 4))))
            assert trainer.method.project(features).isfinite().all()
            assert trainer.method.maps[1].projection.shape == (512 * 16, 768)
            continue
        first = stage.optimizer.param_groups[0]["params"][0]
        before = first.detach().clone()
        assert take_a_step(trainer, stage).isfinite()
        assert not torch.equal(first, before)


def test_a_compiled_step_equals_an_eager_one():
    trainers = [
        trainer_for("teamcnu", "random:tiny", {"trained_blocks": 1}, quick=True) for _ in range(2)
    ]
    eager, compiled = (
        take_a_step(each, each.stages[0], compiled=flag)
        for each, flag in zip(trainers, (False, True), strict=True)
    )
    assert compiled.item() == pytest.approx(eager.item(), rel=0.01)


@pytest.mark.parametrize("method", TRAINED)
def test_no_method_leaves_the_device_or_waits_for_it(method):
    """The meta device has no values, so a stray CPU tensor or a read of a value raises."""
    trainer = trainer_for(method, "random:tiny", quick=True)
    model = trainer.method.to("meta").train()
    for stage in (each for each in trainer.stages if isinstance(each, kinbench.Stage)):
        batch = trainer.batch(next(stage.sampler.draws(trainer.training, np.random.default_rng(0))))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
            assert stage.loss(kinbench.Batch(*(part.to("meta") for part in batch))).is_meta
            assert model.score(*model.encode(batch.faces.to("meta")).chunk(2)).is_meta


def test_bfloat16_moves_accuracy_by_a_tenth_of_a_point_at_most(demo_runs, tmp_path):
    exact, fast = (
        kinbench.run(
            from_run=demo_runs["teamcnu"].folder, precision=each, device="cpu", out=tmp_path
        )[0]
        for each in ("float32", "bfloat16")
    )
    scores = [
        kinbench.read_scores(each).query("view == 'published' and role == 'test'")
        for each in (exact, fast)
    ]
    accuracies = [
        ((each["score"] >= exact.views.published.threshold) == each["label"]).mean()
        for each in scores
    ]
    assert not scores[0].equals(scores[1])
    assert accuracies[0] == pytest.approx(accuracies[1], abs=0.001)


def test_the_demo_and_the_gpu_benchmarks_need_no_insightface(tmp_path):
    program = """
import importlib.metadata as metadata, sys
absent, installed = ("insightface", "onnxruntime", "onnx", "cv2"), metadata.version
sys.modules.update(dict.fromkeys(absent))
metadata.version = lambda name: installed(name + "-absent" * (name in absent))
import kinbench, test_evaluation_speed, test_training_speed
[result] = kinbench.run(method="teamcnu", settings={"steps": 1}, out=sys.argv[1])
print(*result.provenance.versions)
"""
    benchmarks = Path(__file__).parents[1] / "benchmarks"
    command = [sys.executable, "-c", program, tmp_path]
    recorded = subprocess.check_output(command, cwd=benchmarks, text=True).split()
    assert "torch" in recorded
    assert "insightface" not in recorded


def test_listing_scoring_and_reporting_never_import_torch(demo_runs, tmp_path):
    program = """
import sys, kinbench, kinbench.cli.main
run, board = sys.argv[1:]
assert "teamcnu" in [each["name"] for each in kinbench.list()["methods"]]
scores = kinbench.read_scores(run)
testing = scores["role"] == "test"
kinbench.score(scores[~testing], scores[testing], out=board + "/scored")
kinbench.audit(protocol="demo"), kinbench.compare(run, run)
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
