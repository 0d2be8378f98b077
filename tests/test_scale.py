"""Several processes on one training, and jobs fanned out."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import kinbench
from helpers import TINY, plugin, write_kinrace
from kinbench import KinbenchError
from kinbench.runs.executors import _run_on_slurm

RECORDING = """\
def loss(self, batch):
    loss = super().loss(batch)
    self.losses = [*getattr(self, "losses", []), loss.item()]
    return loss
def stages(self):
    [stage] = super().stages()
    stage.optimizer.register_step_pre_hook(self.record)
    return [stage]
def record(self, *_):
    import os
    if len(self.losses) == 1:
        gradients = [each.grad for each in self.parameters()]
        torch.save([self.losses, gradients], f"{__file__}.{os.environ.get('RANK', 'alone')}")
"""

# Exit handlers run last in, first out, so one that comes with the plugin's import runs last.
THREADS_AT_EXIT = """
import atexit, os, pathlib
@atexit.register
def record_threads():
    if "RANK" in os.environ:
        names = [each.read_text() for each in pathlib.Path("/proc/self/task").glob("*/comm")]
        pathlib.Path(f"{__file__}.threads{os.environ['RANK']}").write_text("".join(names))
"""

SECOND_FAILS = """\
def loss(self, batch):
    if torch.distributed.get_rank():
        raise ValueError("only the second process")
    return super().loss(batch)
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to the interface 'lo'")


def run_in_two_processes(root, method, out, settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"protocol": "kinrace", "method": method, "data": root, "out": out, **TINY}
    return subprocess.run(
        [
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
            *("--master-addr=127.0.0.1", f"--master-port={port}"),
            *("-m", "kinbench", "run", "--precision=float32", "--json"),
            *(f"--{key}={value}" for key, value in options.items()),
            *(f"--set={key}={value}" for key, value in settings.items()),
        ],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


@linux_only
def test_two_gloo_processes_equal_one_and_end_cleanly(tmp_path):
    root, method = write_kinrace(tmp_path / "data"), plugin(tmp_path, RECORDING)
    with (tmp_path / "mine.py").open("a") as source:
        source.write(THREADS_AT_EXIT)
    settings = {"steps": 4, "optimizer": "sgd", "lr": 1e-3, "fixed_batch_norm": True, "pairs": 5}
    [alone] = kinbench.run(
        "kinrace", method, data=root, settings=settings, precision="float32", out=tmp_path, **TINY
    )
    ended = run_in_two_processes(root, method, tmp_path, settings)
    assert ended.returncode == 0, ended.stderr
    [shared] = json.loads(ended.stdout)
    assert shared["provenance"]["processes"] == 2
    for rank in "01":
        assert "gloo" not in (tmp_path / f"mine.py.threads{rank}").read_text()
        torch.testing.assert_close(
            *(torch.load(tmp_path / f"mine.py.{each}") for each in (rank, "alone")),
            rtol=1e-3,
            atol=1e-4,
        )
    np.testing.assert_allclose(
        kinbench.read_scores(shared["folder"])["score"],
        kinbench.read_scores(alone)["score"],
        atol=1e-4,
    )


@linux_only
def test_an_error_in_one_process_ends_both(tmp_path):
    root, method = write_kinrace(tmp_path / "data"), plugin(tmp_path, SECOND_FAILS)
    ended = run_in_two_processes(root, method, tmp_path, {"steps": 2})
    assert ended.returncode != 0
    assert "ValueError: only the second process" in ended.stderr
    assert not list(tmp_path.rglob("result.json"))


def test_the_local_executor_gives_what_an_inline_run_gives(tmp_path, monkeypatch):
    # It must work on Windows, where submitit does not.
    monkeypatch.setitem(sys.modules, "submitit", None)
    root = write_kinrace(tmp_path / "data")
    (root / "folds.toml").write_text('[lists]\npairs = "folds.csv"\n')
    train = kinbench.read_pairs(next(root.rglob("*_train.txt")))
    train.assign(fold=train.index // 16)[["first", "second", "label", "fold"]].to_csv(
        root / "folds.csv"
    )
    options = {"settings": {"level": None}, **TINY}
    [inline] = kinbench.run(root / "folds.toml", "heritable", out=tmp_path / "inline", **options)
    [fanned] = kinbench.run(
        root / "folds.toml", "heritable", out=tmp_path / "fanned", executor="local", **options
    )
    assert kinbench.read_scores(fanned).equals(kinbench.read_scores(inline))
    monkeypatch.setattr("kinbench.runs.executors.WORKER", [sys.executable, "-c", "exit(1)"])
    with pytest.raises(kinbench.RunsFailed, match="Its job ended"):
        kinbench.run(
            "kinrace", "heritable", data=root, out=tmp_path / "fanned", executor="local", **options
        )


@pytest.mark.parametrize("value", ["gpu\ntouch hacked", "$(touch hacked)", "a; b", "`id`"])
def test_slurm_options_stay_text(tmp_path, value):
    with pytest.raises(KinbenchError, match="no job script may hold"):
        _run_on_slurm([], tmp_path, {"partition": value})


@pytest.mark.parametrize("folder", ["runs\ntouch hacked", "50%j"])
def test_the_output_folder_stays_text_in_a_job_script(tmp_path, folder):
    with pytest.raises(KinbenchError, match="no % or control character"):
        _run_on_slurm([], tmp_path / folder, {})


def test_editing_the_source_does_not_change_a_fanned_out_run(run, tmp_path):
    """The first task rewrites the plugin and its helper before the second starts."""
    (tmp_path / "amount.py").write_text("BY = 2")
    body = """\
from amount import BY
def score(self, a, b):
    import pathlib
    for name in ("mine.py", "amount.py"):
        pathlib.Path(__file__).with_name(name).write_text("raise SystemExit('edited')")
    return super().score(a, b) * self.BY"""
    fanned = run(plugin(tmp_path, body, base="Cosine"), seed=[0, 1], executor="local")
    for ours, plain in zip(fanned, run("cosine", seed=[0, 1]), strict=True):
        assert kinbench.read_scores(ours)["score"].equals(2 * kinbench.read_scores(plain)["score"])


@linux_only
def test_slurm_asks_for_a_gpu_from_a_login_node_that_has_none(run, tmp_path, monkeypatch):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/script; exit 1')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(KinbenchError, match="SLURM did not take the jobs"):
        run(executor="slurm", device="cuda", slurm={"partition": "gpu"})
    lines = (tmp_path / "script").read_text().splitlines()
    assert {"#SBATCH --gpus-per-node=1", "#SBATCH --partition=gpu"} < set(lines)
