"""Builds the backbone that a name or a file stands for."""

import hashlib
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from kinbench import plugin_source, registry
from kinbench.backbones.architectures import IRESNET_BLOCKS, iresnet, tiny, vggface2
from kinbench.backbones.backbone import Backbone
from kinbench.backbones.catalogue import SCALINGS, BackboneSource, find_backbone
from kinbench.backbones.layers import Pixels
from kinbench.backbones.layouts import load_weight_file
from kinbench.backbones.libraries import load_from_library
from kinbench.backbones.onnx_frozen import FrozenOnnx
from kinbench.backbones.wrapped import Wrapped, features_in
from kinbench.errors import BrokenPlugin, KinbenchError
from kinbench.files import digest_of
from kinbench.progress import say


def load_backbone(source: str | Path | BackboneSource) -> Backbone:
    """Load a backbone, in evaluation mode.

    Args:
        source: Anything that `--backbone` accepts: a name, a weight file or its folder, a Hugging
            Face id, or `file.py:Class`.

    Example:
        >>> kinbench.load_backbone("random:tiny").input_size
        32
    """
    if not isinstance(source, BackboneSource):
        source = find_backbone(str(source))
    backbone = _network(source)
    if source.channels:
        backbone.pixels.bgr = source.channels == "bgr"
    if source.scaling:
        backbone.pixels.scale_by(*SCALINGS[source.scaling])
    return backbone


def _network(source: BackboneSource) -> Backbone:
    if source.plugin:
        return _from_plugin(source.plugin)
    if source.file is None:
        return _random(source.name.removeprefix("random:"))
    if source.library:
        return load_from_library(source.library, source.file.parent)
    if source.file.suffix == ".onnx":
        return _from_onnx(source.file, source.sha256)
    return load_weight_file(source.file)


def _random(architecture: str) -> Backbone:
    if architecture == "tiny":
        return tiny()
    if architecture.startswith("vggface2"):
        return vggface2(squeeze_excite="senet" in architecture)
    return iresnet(IRESNET_BLOCKS[int(architecture.removeprefix("iresnet"))], Pixels())


def _from_onnx(path: Path, sha256: str | None) -> Backbone:
    from kinbench.backbones.onnx_import import import_onnx

    if frozen := _unless_importable(path, sha256):
        return Wrapped(frozen, Pixels(frozen.size))
    return import_onnx(path)


@lru_cache(1)
def _unless_importable(path: Path, sha256: str | None) -> FrozenOnnx | None:
    """A graph is trained in torch only if it gives there what it gives in onnxruntime."""
    from kinbench.backbones.onnx_import import import_onnx

    frozen, random = FrozenOnnx(path), torch.Generator().manual_seed(0)
    face = torch.randint(256, (1, 3, frozen.size, frozen.size), generator=random)
    try:
        # Making layers draws random numbers, and a run's must not depend on this cache.
        with torch.no_grad(), torch.random.fork_rng([]):
            imported = import_onnx(path)
            ours, theirs = imported(face).embedding, features_in(frozen(imported.pixels(face)))[0]
        if ours.shape != theirs.shape or (ours - theirs).norm() > 1e-3 * theirs.norm():
            raise ValueError("rebuilt in torch, it gives other values")
    except ValueError as error:
        frozen.why_frozen = f"{path.name} runs frozen in onnxruntime, because {error}"
        say(f"{frozen.why_frozen}.")
        return frozen
    return None


def _from_plugin(plugin: type[nn.Module]) -> Backbone:
    """The network's attributes say what it takes, in the 0–1 terms of torchvision's Normalize."""
    plugin_source.activate(plugin)
    try:
        network = plugin()
        scaling = (getattr(network, name, 0.5) for name in ("mean", "std"))
        mean, std = ((255 * np.ravel(each)).tolist() for each in scaling)
        size, bgr = getattr(network, "input_size", 112), getattr(network, "bgr", False)
        pixels = Pixels(size, mean=mean, std=std, bgr=bgr)
        return Wrapped(network, pixels, getattr(network, "blocks", None))
    except KinbenchError:
        raise
    except Exception as error:
        raise BrokenPlugin(
            f"The backbone {plugin.__name__} must be built with no arguments, and take N×3×H×W "
            f"pixels of its `input_size`. It raised {type(error).__name__}: {error}"
        ) from error


def plugin_backbone(reference: str) -> BackboneSource:
    """Its code and the weights that it starts from identify it, wherever they come from."""
    name, plugin = registry.load("backbone", reference, nn.Module)
    digests = []
    for seed in (0, 1):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            weights = _from_plugin(plugin).state_dict().values()
        digests.append({(tensor_digest(each), each.numel()) for each in weights})
    # Weights that differ by seed are drawn, and a new head on a pretrained network is a few.
    fixed = digests[0] & digests[1]
    pretrained = 2 * sum(size for _, size in fixed) >= sum(size for _, size in digests[0])
    identity = digest_of([plugin_source.digest(plugin_source.sources_of(plugin)), sorted(fixed)])
    return BackboneSource(name, sha256=identity, plugin=plugin, pretrained=pretrained)


def tensor_digest(tensor: torch.Tensor) -> str:
    return hashlib.sha256(tensor.flatten().view(torch.uint8).cpu().numpy().data).hexdigest()
