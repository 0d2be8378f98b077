"""Builds the backbone that a name or a file stands for."""

from kinbench.backbones.architectures import IRESNET_BLOCKS, iresnet, tiny, vggface2
from kinbench.backbones.backbone import Backbone
from kinbench.backbones.catalogue import BackboneSource, find_backbone
from kinbench.backbones.layers import Pixels
from kinbench.backbones.layouts import load_weight_file


def load_backbone(source: str | BackboneSource) -> Backbone:
    """Load what `--backbone` accepts, in evaluation mode."""
    if isinstance(source, str):
        source = find_backbone(source)
    if source.file is None:
        return _random(source.name.removeprefix("random:"))
    if source.file.suffix == ".onnx":
        from kinbench.backbones.onnx_import import load_onnx

        return load_onnx(source.file)
    return load_weight_file(source.file)


def _random(architecture: str) -> Backbone:
    if architecture == "tiny":
        return tiny()
    if architecture.startswith("vggface2"):
        return vggface2(squeeze_excite="senet" in architecture)
    return iresnet(IRESNET_BLOCKS[int(architecture.removeprefix("iresnet"))], Pixels())
