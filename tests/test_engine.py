"""Training steps, precision, and the paths that only other devices take."""

import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import kinbench
from helpers import DISTINCT_METHODS, plugin, write_kinrace
from kinbench import KinbenchError, registry
from kinbench.backbones.catalogue import find_backbone
from kinbench.backbones.layers import memory_format
from kinbench.data.samplers import TrainingSet
from kinbench.engine import checkpoints, distributed
from kinbench.engine.device import Device
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.methods import build, configure, load_method, training_info
from kinbench.engine.scoring import Scorer
from kinbench.engine.step import Stepper
from kinbench.engine.trainer import Plan, Trainer
from kinbench.runs.dataset import Dataset
from kinbench_baselines.heritable import pooled

TRAINED = [name for name in registry.built_in("method") if name != "cosine"]


def trainer_for(name, backbone, settings=None, *, quick, precision="auto"):
    dataset, (name, method), device = (
        Dataset.open("demo", None),
        load_method(name),
        Device.choose("cpu", precision),
    )
    training = TrainingSet.of(dataset.splits[0].train)
    config = configure(name, method, settings or {}, quick=quick, from_scratch=quick)
    model = build(method, config, find_backbone(backbone), training_info(training), device, 0)
    faces = DeviceFaces(dataset.faces(dataset.names, align="never", detector=""), device)
    return Trainer(
        Scorer(model, faces), training, dataset.splits[0].select, Plan(seed=0, faces=None)
    )


def first_batch(trainer, stage):
    return next(trainer.batches(stage.sampler.draws(trainer.training, np.random.default_rng(0))))


def take_a_step(trainer, stage, **options):
    return sum(Stepper(trainer.scorer, stage, **options)(first_batch(trainer, stage)).values())


@pytest.mark.parametrize(
    ("method", "backbone"),
    [
        # Its last map and its embedding are those of IResNet-100.
        *((name, "random:iresnet18") for name in DISTINCT_METHODS if "fair" not in name),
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
            encodings = trainer.scorer.encode(np.arange(8))
            assert encodings.isfinite().all()
            assert trainer.method.maps[1].projection.shape == (512 * 16, 768)
            continue
        first = stage.optimizer.param_groups[0]["params"][0]
        before = first.detach().clone()
        assert take_a_step(trainer, stage).isfinite()
        assert not torch.equal(first, before)


def test_a_compiled_step_equals_an_eager_one(monkeypatch):
    # Traced as usual, but without the minute that torch's C++ takes to build.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    trainers = [
        trainer_for("teamcnu", "random:tiny", {"trained_blocks": 1}, quick=True) for _ in range(2)
    ]
    eager, compiled = (
        take_a_step(each, each.stages[0], compile=flag)
        for each, flag in zip(trainers, (False, True), strict=True)
    )
    assert compiled.item() == pytest.approx(eager.item(), rel=0.01)


@pytest.mark.parametrize("method", TRAINED)
def test_no_method_leaves_the_device_or_waits_for_it(method):
    """The meta device has no values, so a stray CPU tensor or a read of a value raises."""
    trainer = trainer_for(method, "random:tiny", quick=True)
    model = trainer.method.to("meta").train()
    for stage in (each for each in trainer.stages if isinstance(each, kinbench.Stage)):
        batch = first_batch(trainer, stage)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
            assert stage.loss(kinbench.Batch(*(part.to("meta") for part in batch))).is_meta
            assert model.score(*model.encode(batch.faces.to("meta")).chunk(2)).is_meta


def scores(result):
    return kinbench.read_scores(result)["score"]


@pytest.mark.parametrize("method", ["cosine", "heritable"])
def test_precision_changes_no_score_unless_steps_are_taken(run, root, method):
    exact, mixed = (
        run(method, "kinrace", data=write_kinrace(root / each), precision=each)[0]
        for each in ("float32", "bfloat16")
    )
    assert scores(exact).equals(scores(mixed))


def test_a_model_trained_in_bfloat16_is_scored_in_float32(run, tmp_path):
    method = plugin(
        tmp_path,
        """\
def loss(self, batch):
    assert torch.is_autocast_enabled("cpu")
    return super().loss(batch)
def encode(self, faces):
    assert self.training or not torch.is_autocast_enabled("cpu")
    return super().encode(faces)""",
    )
    [trained] = run(method, settings={"steps": 2, "trained_blocks": 1}, precision="bfloat16")
    [again] = run(method, from_run=trained.folder, precision="float32")
    assert scores(trained).equals(scores(again))


def test_saving_memory_changes_no_weight_or_statistic():
    states = []
    for save_memory in (False, True):
        trainer = trainer_for("teamcnu", "random:tiny", quick=True)
        passes = []
        trainer.method.backbone.last_blocks(1)[0].branch[0].register_forward_pre_hook(
            lambda *_, passes=passes: passes.append(1)
        )
        take_a_step(trainer, trainer.stages[0], save_memory=save_memory)
        assert len(passes) == 1 + save_memory
        states.append(trainer.method.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


TWO_STAGES = """\
def stages(self):
    from dataclasses import replace
    [stage] = super().stages()
    stage.optimizer.register_step_pre_hook(self.record)
    return [replace(stage, schedule=lambda done: 0.1), stage]
def record(self, optimizer, *_):
    print(optimizer.param_groups[0]["lr"])"""


def test_a_reused_optimiser_starts_at_its_own_rate_and_resumes(run, tmp_path, capsys, monkeypatch):
    options = {"settings": {"steps": 4, "lr": 0.01}, "checkpoint_seconds": 0}
    [unbroken] = run(method := plugin(tmp_path, TWO_STAGES), **options)
    assert [float(each) for each in capsys.readouterr().out.split()] == [0.001, 0.001, 0.01, 0.01]

    def save_and_stop(path, sections, description, save=checkpoints.save):
        save(path, sections, description)
        if "progress" in description:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "save", save_and_stop)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            run(method, out=tmp_path / "broken", **options)
    assert scores(run(method, out=tmp_path / "broken", **options)[0]).equals(scores(unbroken))


def test_the_convolution_that_corrupts_the_heap_is_never_channels_last(run, tmp_path):
    body = """\
def __init__(self, *arguments):
    super().__init__(*arguments)
    self.narrow = torch.nn.Conv2d(3, 16, 1, 2)
    self.narrow.register_forward_hook(self.check)
def check(self, layer, inputs, output):
    print(inputs[0].is_contiguous() and output.is_contiguous())
def encode(self, faces):
    return self.narrow(faces.float()).flatten(1)"""
    [result] = run(plugin(tmp_path, body.replace("print", "assert"), base="Cosine"))
    assert scores(result).std() > 0


def test_without_a_compiler_training_goes_on_unless_one_was_asked_for(
    capsys, monkeypatch, tmp_path
):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()

    def step(compile):
        trainer = trainer_for("teamcnu", "random:tiny", {"trained_blocks": 0}, quick=True)
        trainer.stages[0].optimizer.add_param_group(
            {"params": trainer.method.backbone.last_blocks(1)[0].branch[-1].parameters()}
        )
        return take_a_step(trainer, trainer.stages[0], compile=compile)

    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        assert step(None) == step(False)
        assert "Training goes on without it" in capsys.readouterr().err
        with pytest.raises(KinbenchError, match="Install a compiler"):
            step(True)


def test_each_process_takes_its_gpu_before_nccl_starts(monkeypatch):
    calls = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda name, **_: calls.append(name)
    )
    distributed.join(torch.device("cuda", 1))
    assert calls == [torch.device("cuda", 1), "nccl"]


def test_a_gpu_trains_with_tf32_and_scores_without_it_and_never_autotunes(monkeypatch):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    cudnn.benchmark = True
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    gpu, allow_tf32 = Device(torch.device("cuda"), "float32"), Device.allow_tf32
    gpu.prepare()
    assert cudnn.deterministic and not cudnn.benchmark
    monkeypatch.setattr(Device, "allow_tf32", lambda _, allowed: allow_tf32(gpu, allowed))
    trainer = trainer_for("teamcnu", "random:tiny", quick=True)
    take_a_step(trainer, trainer.stages[0])
    assert cudnn.allow_tf32 and matmul.allow_tf32
    trainer.scorer.encode(np.arange(2))
    assert not (cudnn.allow_tf32 or matmul.allow_tf32)


def test_faces_that_a_gpu_cannot_hold_are_read_ahead(monkeypatch):
    store = trainer_for("cosine", "random:tiny", quick=True).scorer.faces.store
    monkeypatch.setattr("kinbench.engine.faces.MAX_DEVICE_FACE_BYTES", 0)
    monkeypatch.setattr(Device, "upload", lambda _, array: torch.from_numpy(array))
    faces = DeviceFaces(store, Device(torch.device("cuda"), "float32"))
    parts, take, third_read = np.arange(20).reshape(10, 2), store.take, threading.Event()
    monkeypatch.setattr(store, "take", lambda part: (4 in part and third_read.set(), take(part))[1])
    batches = faces.batches(parts)
    first = next(batches)
    assert third_read.wait(10)
    assert np.array_equal(torch.cat([first, *batches]).permute(0, 2, 3, 1), take(np.arange(20)))


@pytest.mark.parametrize("size", [2, 4, 7, 14])
def test_pooling_that_mps_can_run_equals_adaptive_pooling(size):
    maps = torch.randn(2, 3, size, size)
    torch.testing.assert_close(pooled(maps, 4), torch.nn.functional.adaptive_avg_pool2d(maps, 4))
    assert memory_format(torch.device("mps")) == torch.contiguous_format


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_loaded_checkpoint_is_not_mapped_so_windows_can_replace_it(tmp_path):
    checkpoints.save(tmp_path / "resume", {"model": {"weight": torch.ones(9999)}}, {})
    sections, _ = checkpoints.load(tmp_path / "resume")
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert sections["model"]["weight"].sum() == 9999


def test_a_step_taken_a_few_faces_at_a_time_has_the_whole_batchs_gradients(monkeypatch):
    gradients = []
    for faces in (1, 999):
        monkeypatch.setattr(Device, "encoding_batch", lambda *_, faces=faces: faces)
        settings = {"fixed_batch_norm": True, "trained_blocks": 2}
        trainer = trainer_for("teamcnu", "random:tiny", settings, quick=True, precision="float32")
        take_a_step(trainer, trainer.stages[0])
        gradients.append([each.grad for each in trainer.method.parameters() if each.requires_grad])
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
