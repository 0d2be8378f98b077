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
from kinbench.runs.fan_out import _submit_array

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


@pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to the interface 'lo'")
def test_two_gloo_processes_equal_one(tmp_path):
    root, method = write_kinrace(tmp_path / "data"), plugin(tmp_path, RECORDING)
    settings = {"steps": 4, "optimizer": "sgd", "lr": 1e-3, "fixed_batch_norm": True, "pairs": 5}
    [alone] = kinbench.run(
        "kinrace", method, data=root, settings=settings, precision="float32", out=tmp_path, **TINY
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    words = [
        "-m",
        "kinbench",
        "run",
        "--protocol=kinrace",
        f"--method={method}",
        f"--data={root}",
        f"--out={tmp_path}",
        "--precision=float32",
        "--json",
    ]
    words += [f"--{key}={value}" for key, value in TINY.items()] + [
        f"--set={key}={value}" for key, value in settings.items()
    ]
    [shared] = json.loads(
        subprocess.check_output(
            [*torchrun, *words], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=120
        )
    )
    assert shared["provenance"]["processes"] == 2
    for rank in "01":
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


def test_the_local_executor_gives_what_an_inline_run_gives(tmp_path):
    root, failing = (
        write_kinrace(tmp_path / "data"),
        plugin(tmp_path, "def encode(self, faces): import os; os._exit(1)"),
    )
    (root / "folds.toml").write_text('[lists]\npairs = "folds.csv"\n')
    train = kinbench.read_pairs(next(root.rglob("*_train.txt")))
    train.assign(fold=train.index // 16)[["first", "second", "label", "fold"]].to_csv(
        root / "folds.csv"
    )
    options = {"settings": {"steps": 2}, **TINY}
    [inline] = kinbench.run(root / "folds.toml", "teamcnu", out=tmp_path / "inline", **options)
    [fanned] = kinbench.run(
        root / "folds.toml", "teamcnu", out=tmp_path / "fanned", executor="local", **options
    )
    assert kinbench.read_scores(fanned).equals(kinbench.read_scores(inline))
    with pytest.raises(kinbench.RunsFailed, match="Its job ended"):
        kinbench.run(
            "kinrace", failing, data=root, out=tmp_path / "fanned", executor="local", **options
        )


@pytest.mark.parametrize("value", ["gpu\ntouch hacked", "$(touch hacked)", "a; b", "`id`"])
def test_slurm_options_stay_text(tmp_path, value):
    with pytest.raises(KinbenchError, match="no job script may hold"):
        _submit_array([], tmp_path, {"partition": value})


@pytest.mark.parametrize("folder", ["runs\ntouch hacked", "50%j"])
def test_the_output_folder_stays_text_in_a_job_script(tmp_path, folder):
    with pytest.raises(KinbenchError, match="no % or control character"):
        _submit_array([], tmp_path / folder, {})
