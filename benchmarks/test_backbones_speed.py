"""Encoding through each library, beside that library's own batched inference on ready tensors."""

import numpy as np
import onnx
import pytest
import torch

from kinbench.engine.device import Device
from test_evaluation_speed import beside_onnxruntime
from workloads import scorer, seconds, stored


@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "facebook/dinov2-small", "microsoft/resnet-50"]
)
def test_beside_the_library(benchmark, record, files, name):
    """The two take turns, so that a busy machine slows both alike."""
    if name.startswith("timm/"):
        model = pytest.importorskip("timm").create_model(f"hf-hub:{name}", True, num_classes=0)
    else:
        model = pytest.importorskip("transformers").AutoModel.from_pretrained(name)
    ours = scorer("cosine", name, stored(files[:64], Device.choose("cpu")))
    pixels, theirs = torch.randn(64, 3, 224, 224), []

    @torch.inference_mode()
    def time_the_library():
        for batches in map(pixels.split, (4, 32)):
            theirs.append(seconds(lambda b=batches: [*map(model.eval(), b)]))

    benchmark.pedantic(lambda: ours.encode(np.arange(64)), setup=time_the_library, rounds=3)
    record("the library at its best batch, faces a second", 64 / min(theirs))
    record("kinbench, faces a second", 64 / benchmark.stats["min"])


def test_a_frozen_graph_beside_onnxruntime(benchmark, record, files, buffalo_s, tmp_path):
    model = onnx.load(buffalo_s / "w600k_mbf.onnx")
    # With a second output, it cannot be rebuilt in torch.
    model.graph.node.append(onnx.helper.make_node("Abs", [model.graph.output[0].name], ["size"]))
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("size"))
    onnx.save(model, tmp_path / "frozen.onnx")
    beside_onnxruntime(benchmark, record, tmp_path / "frozen.onnx", files[:256])
