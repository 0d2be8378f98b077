import argparse
import os
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file

import reference_networks as reference
from kinbench import KinbenchError, load_backbone
from kinbench.backbones.layers import DepthwiseConv
from kinbench.engine.frozen import FrozenOutputs, FrozenStem, for_inference


@pytest.fixture
def faces():
    torch.manual_seed(0)
    return torch.randint(256, (2, 3, 112, 112), dtype=torch.uint8)


def assert_loads_as(source, faces, embedding, feature_map):
    with torch.no_grad():
        features = load_backbone(str(source))(faces)
    for found, expected in zip(features, (embedding, feature_map), strict=True):
        torch.testing.assert_close(
            found, expected, rtol=1e-3, atol=1e-4 * expected.abs().max().item()
        )


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize("blocks", [(3, 4, 14, 3), (3, 13, 30, 3)])
def test_arcface_torch(tmp_path, faces, blocks):
    weights, *expected = reference.arcface(faces.float(), blocks)
    torch.save(dict(weights), tmp_path / "backbone.pth")
    assert_loads_as(tmp_path / "backbone.pth", faces, *expected)


def test_arcface_torchs_training_checkpoint(tmp_path, faces):
    weights, *expected = reference.arcface(faces.float())
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    state = {
        "epoch": 1,
        "global_step": 9,
        "state_dict_backbone": dict(weights),
        "state_dict_softmax_fc": {"weight": torch.zeros(3, 512)},
        "state_optimizer": optimizer.state_dict(),
        "state_lr_scheduler": torch.optim.lr_scheduler.PolynomialLR(optimizer).state_dict(),
    }
    torch.save(state, tmp_path / "checkpoint_gpu_0.pt")
    assert_loads_as(tmp_path / "checkpoint_gpu_0.pt", faces, *expected)


@pytest.mark.parametrize("keypoints", [False, True])
def test_cvlfaces_vits(tmp_path, faces, keypoints):
    weights, *expected = reference.face_vit(faces.float(), keypoints)
    save_file(prefixed("model.net.", weights), tmp_path / "model.safetensors")
    assert_loads_as(tmp_path, faces, *expected)


def test_adaface_checkpoints_take_bgr(tmp_path, faces):
    weights, *expected = reference.adaface(faces.float().flip(1))
    state = prefixed("model.", weights) | {"head.kernel": torch.zeros(2)}
    torch.save(
        {"state_dict": state, "hyper_parameters": argparse.Namespace(m=0.4)}, tmp_path / "ada.ckpt"
    )
    assert_loads_as(tmp_path / "ada.ckpt", faces, *expected)


@pytest.mark.parametrize("network", [reference.adaface, reference.arcface])
def test_cvlface_takes_rgb_from_a_folder_or_the_hub(tmp_path, faces, network, monkeypatch):
    weights, *expected = network(faces.float())
    save_file(prefixed("model.net.", weights), tmp_path / "model.safetensors")
    assert_loads_as(tmp_path, faces, *expected)
    (tmp_path / "config.json").write_text('{"conf": {}, "model_type": "", "auto_map": {}}')
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name: tmp_path / name)
    assert_loads_as("someone/cvlface_ir18", faces, *expected)


def test_teamcnus_pickle(tmp_path, faces):
    weights, *expected = reference.kit(faces.float())
    nested = {}
    for key, tensor in weights.items():
        nested.setdefault(key.split(".")[0], {})[key.split(".")[1]] = tensor.numpy()
    for name in [name for name in nested if "relu" in name]:
        nested[name]["gamma"] = nested[name]["weights"]
    with (tmp_path / "kit_resnet101.pkl").open("wb") as file:
        np.save(file, nested)
    assert_loads_as(tmp_path / "kit_resnet101.pkl", faces, *expected)


@pytest.mark.parametrize("squeeze_excite", [False, True])
def test_vggface2(tmp_path, faces, squeeze_excite):
    weights, *expected = reference.vggface2(faces.float(), squeeze_excite)
    (tmp_path / "net.pkl").write_bytes(
        pickle.dumps({key: value.numpy() for key, value in weights.items()}, 2)
    )
    assert_loads_as(tmp_path / "net.pkl", faces, *expected)


def test_a_key_that_does_not_match_is_an_error(tmp_path, faces):
    weights = dict(reference.arcface(faces.float())[0])
    weights["layer2.0.conv9.weight"] = weights.pop("layer2.0.conv1.weight")
    weights["fc.bias"] = torch.zeros(3)
    torch.save(weights, tmp_path / "backbone.pth")
    with pytest.raises(
        KinbenchError,
        match=r"missing: layer2.0.conv1.weight; unexpected: layer2.0.conv9.*shape: fc.bias",
    ):
        load_backbone(str(tmp_path / "backbone.pth"))


@pytest.mark.parametrize("name", ["iresnet100", "bufalo_s", "missing/weights.pth"])
def test_random_weights_come_only_by_name(name):
    with pytest.raises(KinbenchError, match=r"Did you mean|no backbone file"):
        load_backbone(name)


@pytest.mark.parametrize("form", ["torch", "legacy torch", "pickle", "numpy"])
def test_a_file_that_would_run_code_is_refused(tmp_path, form):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / ("weights.pth" if "torch" in form else "weights.pkl")
    with path.open("wb") as file:
        if "torch" in form:
            torch.save(
                {"conv1.weight": Trap()}, file, _use_new_zipfile_serialization=form == "torch"
            )
        else:
            pickle.dump({"a": Trap()}, file) if form == "pickle" else np.save(file, {"a": Trap()})
    with pytest.raises(KinbenchError, match=r"refused.*run code"):
        load_backbone(str(path))
    assert not (tmp_path / "ran").exists()


def agreement_with_onnxruntime(file, faces):
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    feed = session.get_inputs()[0].name
    expected = np.concatenate(
        [
            session.run(None, {feed: (face.numpy().astype("f") - 127.5) / 127.5})[0]
            for face in faces.split(1)
        ]
    )
    features = load_backbone(str(file))(faces)
    np.testing.assert_allclose(features.embedding.detach(), expected, atol=1e-4)
    return tuple(features.feature_map.shape[1:])


def test_an_onnx_graph_agrees_with_onnxruntime(tmp_path, faces):
    assert agreement_with_onnxruntime(reference.write_onnx(tmp_path / "net.onnx"), faces) == (
        32,
        14,
        14,
    )
    with pytest.raises(KinbenchError, match="not a readable ONNX model"):
        load_backbone(str(reference.write_onnx(tmp_path / "odd.onnx", "Einsum")))


def test_buffalo_s_agrees_with_onnxruntime(buffalo_s, faces):
    assert agreement_with_onnxruntime(buffalo_s / "w600k_mbf.onnx", faces) == (512, 7, 7)


def test_the_depthwise_convolution_equals_torchs():
    torch.manual_seed(0)
    layers = [each(4, 4, 3, 2, 1, 1, 4).double() for each in (DepthwiseConv, torch.nn.Conv2d)]
    layers[0].weight.data.normal_()
    layers[1].load_state_dict(layers[0].state_dict())
    maps = torch.randn(3, 4, 7, 7, dtype=torch.double, requires_grad=True)
    ours, theirs = (
        [
            output := layer(maps),
            *torch.autograd.grad(output.sin().sum(), [maps, *layer.parameters()]),
        ]
        for layer in layers
    )
    torch.testing.assert_close(ours, theirs)


def test_folding_and_remembering_change_nothing(faces):
    backbone = load_backbone("random:tiny")
    backbone.train()(faces)
    trunk = backbone.eval().trunk
    outputs = FrozenOutputs()
    for _ in range(2):
        stem = FrozenStem(trunk[:5], outputs, chunk=4)
        for batch in (faces[:1], faces, faces.float()):
            torch.testing.assert_close(
                for_inference(trunk[5:])(stem(batch)),
                trunk(batch),
                atol=1e-5,
                rtol=1e-4,
            )
        trunk[1].weight.data.mul_(2)
