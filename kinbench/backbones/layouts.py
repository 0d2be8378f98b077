"""Recognises whose weights a file holds, and loads them into the matching network.

A layout lists the file's name for each layer that has weights, in the network's own order.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from kinbench.backbones.architectures import IRESNET_BLOCKS, RESNET50_BLOCKS, iresnet, vggface2
from kinbench.backbones.backbone import Backbone
from kinbench.backbones.face_vit import HEADS, FaceViT
from kinbench.backbones.layers import Pixels
from kinbench.backbones.weight_files import read_weights
from kinbench.backbones.wrapped import Wrapped
from kinbench.errors import KinbenchError, examples

Weights = dict[str, Tensor]
_TORCH_FIELDS = {name: name for name in ("weight", "bias", "running_mean", "running_var")}
_KIT_FIELDS = {"weight": "weights", "bias": "bias", "running_mean": "mean", "running_var": "var"}


def load_weight_file(path: Path) -> Backbone:
    weights = read_weights(path)
    try:
        return _recognise(weights)
    except ValueError as error:
        raise KinbenchError(f"{path} does not match its layout: {error}") from error


def _recognise(weights: Weights) -> Backbone:
    if "conv0.weights" in weights:
        return _kit(weights)
    for first_key in ("input_layer.0.weight", "conv1.weight", "pos_embed"):
        for prefix in ("", "module.", "model.", "net.", "model.net."):
            if prefix + first_key in weights:
                # AdaFace keeps its classifier, `head`, beside the network.
                inner = {
                    key.removeprefix(prefix): value
                    for key, value in weights.items()
                    if not (prefix == "model." and key.startswith("head."))
                }
                if first_key == "pos_embed":
                    return _face_vit(inner)
                if first_key.startswith("input_layer"):
                    return _adaface(inner, bgr="net." not in prefix)
                return _vggface2(inner) if "layer1.0.conv3.weight" in inner else _arcface(inner)
    raise ValueError(
        f"its keys ({examples(list(weights), 3)}) are not those of arcface_torch, AdaFace, "
        "CVLface, VGGFace2 or TeamCNU's kit_resnet101.pkl."
    )


def _units(blocks: Sequence[int]) -> Iterator[tuple[int, int]]:
    return ((stage, unit) for stage, units in enumerate(blocks, 1) for unit in range(units))


def _nearest_depth(weights: Weights, block_pattern: str) -> Sequence[int]:
    found = len({match[0] for key in weights if (match := re.match(block_pattern, key))})
    return min(IRESNET_BLOCKS.values(), key=lambda blocks: abs(sum(blocks) - found))


def _arcface(weights: Weights) -> Backbone:
    blocks = _nearest_depth(weights, r"layer\d\.\d+")
    names = ["conv1", "bn1", "prelu"]
    for stage, unit in _units(blocks):
        layers = ["bn1", "conv1", "bn2", "prelu", "conv2", "bn3"]
        layers += [] if unit else ["downsample.0", "downsample.1"]
        names += [f"layer{stage}.{unit}.{layer}" for layer in layers]
    return _fill(iresnet(blocks, Pixels()), [*names, "bn2", "fc", "features"], weights)


def _adaface(weights: Weights, *, bgr: bool) -> Backbone:
    blocks = _nearest_depth(weights, r"body\.\d+")
    names = [f"input_layer.{layer}" for layer in range(3)]
    for number, (stage, unit) in enumerate(_units(blocks)):
        names += [f"body.{number}.res_layer.{layer}" for layer in range(6)]
        if stage > 1 and not unit:
            names += [f"body.{number}.shortcut_layer.{layer}" for layer in range(2)]
    backbone = iresnet(blocks, Pixels(bgr=bgr), dropout=0.4, plain_first_shortcut=True)
    backbone.head[-1] = nn.BatchNorm1d(backbone.embedding_size, affine=False).eval()
    return _fill(backbone, [*names, *(f"output_layer.{layer}" for layer in (0, 3, 4))], weights)


def _kit(weights: Weights) -> Backbone:
    blocks = _nearest_depth(weights, r"stage\d_unit\d+")
    names = ["conv0", "bn0", "relu0"]
    for stage, unit in _units(blocks):
        layers = ["bn1", "conv1", "bn2", "relu1", "conv2", "bn3"] + (
            [] if unit else ["conv1sc", "sc"]
        )
        names += [f"stage{stage}_unit{unit + 1}_{layer}" for layer in layers]
    names += ["bn1", "pre_fc1", "fc1"]
    constants = ("minusscalar0_second.value", "mulscalar0_second.value")
    if absent := [key for key in constants if key not in weights]:
        raise ValueError(f"it lacks {examples(absent)}.")
    mean, scale = (weights.pop(key).item() for key in constants)
    # The converter kept each PReLU's slopes under MXNet's name too.
    for key in [key for key in weights if key.endswith(".gamma")]:
        slopes = weights.pop(key)
        if "relu" in key:
            weights.setdefault(key.replace(".gamma", ".weights"), slopes)
    # MXNet leaves out a BatchNorm's scale or bias where it was held fixed.
    for name in names:
        if (running_mean := weights.get(f"{name}.mean")) is not None:
            weights[f"{name}.weights"] = weights.pop(f"{name}.scale", torch.ones_like(running_mean))
            weights.setdefault(f"{name}.bias", torch.zeros_like(running_mean))
    backbone = iresnet(blocks, Pixels(mean=[mean], std=[1 / scale]), eps=2e-5, dropout=0.4)
    return _fill(backbone, names, weights, _KIT_FIELDS)


def _face_vit(weights: Weights) -> Backbone:
    depth = sum(bool(re.fullmatch(r"blocks\.\d+\.norm1\.weight", key)) for key in weights)
    sized_by = ("blocks.0.mlp.fc1.weight", "feature.2.weight")
    if depth not in HEADS or not all(key in weights for key in sized_by):
        raise ValueError("it is a ViT, and not CVLface's. Name a timm or transformers folder.")
    hidden, size = (len(weights[key]) for key in sized_by)
    network = FaceViT(depth, hidden, size, keypoints="keypoint_linear.weight" in weights)
    # Only the owners' training masks patches.
    weights.pop("mask_token", None)
    slots = network.state_dict()
    _copy(weights, {key: slots[key] for key in slots if not key.endswith("num_batches_tracked")})
    return Wrapped(network, Pixels())


def _vggface2(weights: Weights) -> Backbone:
    squeeze_excite = "layer1.0.conv4.weight" in weights
    names = ["conv1", "bn1"]
    for stage, unit in _units(RESNET50_BLOCKS):
        layers = ["conv1", "bn1", "conv2", "bn2", "conv3", "bn3"]
        layers += ["conv4", "conv5"] if squeeze_excite else []
        layers += [] if unit else ["downsample.0", "downsample.1"]
        names += [f"layer{stage}.{unit}.{layer}" for layer in layers]
    without_classifier = {key: value for key, value in weights.items() if not key.startswith("fc.")}
    return _fill(vggface2(squeeze_excite=squeeze_excite), names, without_classifier)


def _fill(
    backbone: Backbone,
    names: list[str],
    weights: Weights,
    fields: Mapping[str, str] = _TORCH_FIELDS,
) -> Backbone:
    layers = [
        layer for layer in backbone.modules() if not list(layer.children()) and layer.state_dict()
    ]
    slots = {
        f"{name}.{fields[field]}": tensor
        for name, layer in zip(names, layers, strict=True)
        for field, tensor in layer.state_dict().items()
        if field in fields
    }
    _copy(weights, slots)
    return backbone


def _copy(weights: Weights, slots: Weights) -> None:
    faults = {
        "missing": [key for key in slots if key not in weights],
        "unexpected": [
            key for key in weights if key not in slots and not key.endswith("num_batches_tracked")
        ],
        "of the wrong shape": [
            key
            for key in slots
            if key in weights and weights[key].squeeze().shape != slots[key].squeeze().shape
        ],
    }
    if any(faults.values()):
        raise ValueError(
            "; ".join(f"{fault}: {examples(keys)}" for fault, keys in faults.items() if keys) + "."
        )
    for key, slot in slots.items():
        slot.copy_(weights[key].reshape(slot.shape))
