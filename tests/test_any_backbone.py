"""Networks that kinbench does not build itself: timm's, transformers', plugins' and ONNX graphs."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from PIL import Image

import kinbench
from helpers import write_kinrace
from kinbench import KinbenchError, load_backbone
from kinbench.engine import checkpoints

MEAN, STD = [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]
METHODS = ["cosine", "teamcnu", "vuvko", "ustc-nelslip", "supcon-fusion", "heritable-lite"]
NETWORK = """
import torch
from torch import nn

class Mine(nn.Module):
    input_size, mean, std = 16, (0.4, 0.5, 0.6), 0.25

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 4, 4)
        self.blocks = nn.Sequential(*(nn.Conv2d(16, 16, 1) for _ in range(3)))

    def forward(self, pixels):
        maps = self.blocks(self.stem(pixels))
        return maps.flatten(1), maps
"""


def faces_and_pixels(size):
    faces = torch.randint(256, (2, 3, size, size), generator=torch.Generator().manual_seed(0))
    return faces, (faces / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[
        :, None, None
    ]


def write_timm(folder, architecture):
    import timm
    from timm.models._hub import save_for_hf

    arguments = {"img_size": 32, "patch_size": 8} if "vit" in architecture else {}
    model = timm.create_model(architecture, **arguments).eval()
    model.pretrained_cfg |= {"mean": MEAN, "std": STD, "input_size": (3, 32, 32)}
    save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return lambda pixels: model.forward_head(model.forward_features(pixels), pre_logits=True)


def write_transformers(folder, architecture):
    import transformers as library

    vit = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    vit |= {"image_size": 32, "patch_size": 8, "intermediate_size": 16}
    if architecture == "dinov2":
        model = library.Dinov2Model(library.Dinov2Config(**vit))
    elif architecture == "vit":
        model = library.ViTForImageClassification(library.ViTConfig(**vit))
    elif architecture == "clip":
        config = library.CLIPConfig(vision_config=vit, text_config=vit, projection_dim=8)
        model = library.CLIPModel(config)
    else:
        config = library.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32], depths=[1, 2])
        model = library.ResNetForImageClassification(config)
    model.eval().save_pretrained(folder)
    stated = {"size": {"shortest_edge": 32}, "image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    return {
        "dinov2": lambda pixels: model(pixels).pooler_output,
        "vit": lambda pixels: model.vit(pixels).last_hidden_state[:, 0],
        "clip": lambda pixels: model.get_image_features(pixels).pooler_output,
        "resnet": lambda pixels: model.resnet(pixels).pooler_output.flatten(1),
    }[architecture]


@pytest.mark.parametrize(
    ("write", "architecture", "side"),
    [
        (write_timm, "test_resnet", 1),
        (write_timm, "test_vit", 4),
        *((write_transformers, name, 4) for name in ("dinov2", "vit", "clip", "resnet")),
    ],
)
def test_a_librarys_model_gives_its_own_embedding(tmp_path, write, architecture, side):
    embed, (faces, pixels) = write(tmp_path, architecture), faces_and_pixels(32)
    with torch.no_grad():
        features = load_backbone(tmp_path)(faces)
        torch.testing.assert_close(features.embedding, embed(pixels), atol=1e-4, rtol=1e-4)
    assert features.feature_map.shape[2:] == (side, side)


@pytest.mark.parametrize(
    ("write", "architecture"), [(write_timm, "test_resnet"), (write_transformers, "dinov2")]
)
def test_the_methods_train_a_librarys_model(tmp_path, run, monkeypatch, write, architecture):
    write(tmp_path / "model", architecture)
    options = {"backbone": tmp_path / "model", "settings": {"steps": 2, "trained_blocks": 1}}
    monkeypatch.setattr("kinbench.engine.selection.best", lambda _, lines: lines[-1])
    results = run(METHODS, "kinrace", data=write_kinrace(tmp_path / "kinrace"), **options)
    assert [each.method for each in results] == METHODS
    assert results[0].provenance.pixels_used == "32×32 RGB, less 102 127.5 153, over 25.5 51 76.5"
    before, after = (
        checkpoints.load(each.folder / "checkpoint.safetensors")[0]["model"] for each in results[:2]
    )
    changed = [not before[name].equal(after[name]) for name in before]
    assert any(changed[-10:]) and not any(changed[: len(changed) // 2])
    with pytest.raises(KinbenchError, match="extends 2 residual blocks"):
        run("kfc-attention", **options)


def test_a_repositorys_own_code_never_runs(tmp_path):
    write_transformers(tmp_path, "dinov2")
    code = {"AutoConfig": "trap.Config", "AutoModel": "trap.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "trap", "auto_map": code}))
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(KinbenchError, match="own code, which kinbench never runs"):
        load_backbone(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_missing_library_gets_the_install_command(tmp_path, monkeypatch):
    write_timm(tmp_path, "test_resnet")
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(KinbenchError, match=r"needs timm.*pip install '\.\[backbones\]'"):
        load_backbone(tmp_path)


def test_a_plugins_own_network_trains_and_is_named_again_to_be_loaded(tmp_path, run):
    (file := tmp_path / "network.py").write_text(NETWORK)
    [result] = run(backbone=f"{file}:Mine", settings={"steps": 2})
    assert result.backbone == "Mine"
    assert result.provenance.pixels_used == "16×16 RGB, less 102 127.5 153, over 63.75"
    with pytest.raises(KinbenchError, match="If you trust it, add --backbone"):
        kinbench.load(result)
    model = kinbench.load(result, backbone=f"{file}:Mine")
    assert model.embed(np.zeros((16, 16, 3), np.uint8)).shape == (1, 256)
    file.write_text(NETWORK.replace("0.25", "0.5"))
    assert run(backbone=f"{file}:Mine", settings={"steps": 2})[0].folder != result.folder


def write_graph(path, weights=None, batch="N", **metadata):
    """MaxPool, Reshape and a second output: nothing that can be rebuilt for training."""
    if weights is None:
        weights = np.random.RandomState(0).randn(12, 8)
    constants = {"shape": np.array([-1, 12]), "weights": weights.astype("f")}
    nodes = [
        helper.make_node("MaxPool", ["faces"], ["pooled"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Reshape", ["pooled", "shape"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["product"]),
        helper.make_node("Tanh", ["product"], ["embedding"]),
        helper.make_node("ReduceL2", ["embedding"], ["norm"], axes=[1]),
    ]
    shapes = {"faces": [batch, 3, 16, 16], "norm": [batch, 1], "embedding": [batch, None]}
    first, *outputs = (helper.make_tensor_value_info(n, 1, each) for n, each in shapes.items())
    tensors = [numpy_helper.from_array(each, name) for name, each in constants.items()]
    graph = helper.make_graph(nodes, "net", [first], outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("batch", ["N", 1, 3])
def test_any_onnx_graph_runs_frozen(tmp_path, batch):
    faces = faces_and_pixels(16)[0]
    session = onnxruntime.InferenceSession(write_graph(tmp_path / "free.onnx"))
    expected = session.run(["embedding"], {"faces": (faces / 127.5 - 1).numpy()})[0]
    found = load_backbone(write_graph(tmp_path / "net.onnx", batch=batch))(faces).embedding
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_method_that_needs_gradients_is_told_why_there_are_none(tmp_path, run):
    stated = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "Normalized_0_1"}
    file = write_graph(tmp_path / "net.onnx", **stated)
    [result] = run("supcon-fusion-frozen", backbone=file, settings={"steps": 2})
    assert result.provenance.pixels_used == "16×16 BGR, less 0, over 255"
    with pytest.raises(KinbenchError, match=r"needs gradients.*frozen in onnxruntime, because"):
        run("teamcnu", backbone=file)


def test_validation_pairs_settle_a_channel_order_that_is_not_stated(tmp_path, root, run):
    """Families differ in blue alone, and the graph reads only its first channel."""
    random = np.random.RandomState(0)
    for file in root.rglob("*.jpg"):
        family = int(file.stem.removesuffix("_face0").lstrip("Pface")) // 10
        pixels = random.randint(256, size=(2, 2, 3))
        pixels[..., 2] = np.random.RandomState(family).randint(250, size=(2, 2))
        pixels[..., 2] += random.randint(5)
        Image.fromarray(pixels.astype(np.uint8).repeat(8, 0).repeat(8, 1)).save(file, "PNG")
    file = write_graph(tmp_path / "net.onnx", np.eye(12, 4))
    [settled] = run("cosine", backbone=file, scaling="signed")
    [told] = run("cosine", backbone=file, scaling="signed", channels="rgb")
    assert "validation pairs settled it: --channels bgr" in settled.notes[-1]
    assert "BGR" in settled.provenance.pixels_used and "--channels rgb" in told.provenance.command
    assert settled.views.published.auc.value > 0.95 > 0.7 > told.views.published.auc.value
    row = kinbench.read_scores(settled).iloc[0]
    again = kinbench.load(settled).score(root / row["first"], root / row["second"])
    assert again == pytest.approx([row["score"]], abs=1e-4)
