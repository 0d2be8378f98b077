"""These need a CUDA device, and neither onnxruntime nor a network."""

import numpy as np
import pytest
import torch

import kinbench

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
]


def scores(result):
    return kinbench.read_scores(result)["score"]


def test_every_method_learns_in_bfloat16(tmp_path):
    for result in kinbench.run(device="cuda", out=tmp_path):
        assert result.provenance.device == "cuda"
        assert (
            not result.training
            or result.training.validation_auc > result.training.untrained_validation_auc
        )


def test_a_seed_repeats_and_the_cpu_agrees(tmp_path):
    first, second = (
        kinbench.run(method="kfc-adversarial", device="cuda", out=tmp_path / name)[0]
        for name in "ab"
    )
    np.testing.assert_array_equal(scores(first), scores(second))
    [on_cpu] = kinbench.run(from_run=first.folder, device="cpu", precision="float32", out=tmp_path)
    np.testing.assert_allclose(scores(first), scores(on_cpu), atol=1e-4)


def test_cuda_graphs_train_as_eager_steps_do(tmp_path):
    eager, compiled = (
        kinbench.run(method="teamcnu", device="cuda", compile=flag, out=tmp_path)[0]
        for flag in (False, True)
    )
    assert compiled.training.validation_auc == pytest.approx(
        eager.training.validation_auc, abs=0.02
    )
