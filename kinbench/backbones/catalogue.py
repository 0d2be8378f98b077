"""What `--backbone` can name, and where its weights are. Listing them imports no torch."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from kinbench import registry
from kinbench.backbones import hub
from kinbench.backbones.packs import DEFAULT_PACK, PACKS, is_insightfaces, models_in, pack_model
from kinbench.errors import KinbenchError, unknown_name
from kinbench.files import digest_of, file_digest, refuse_lfs_pointer

RANDOM = {
    "random:tiny": "a three-block IResNet for 32×32 faces, untrained",
    **{f"random:iresnet{depth}": f"IResNet-{depth}, untrained" for depth in (18, 50, 100)},
    "random:vggface2-resnet50": "VGGFace2's ResNet50, untrained",
    "random:vggface2-senet50": "VGGFace2's SENet50, untrained",
}
NAMED = {name: pack.summary for name, pack in PACKS.items()} | RANDOM
_FILE_SUFFIXES = (".onnx", ".pt", ".pth", ".ckpt", ".pkl", ".npy", ".safetensors", ".bin", ".h5")

Channels = Literal["rgb", "bgr"]
Scaling = Literal["signed", "unit", "raw", "imagenet"]
# What is taken from pixels in 0–255, and what they are then divided by.
SCALINGS: dict[Scaling, tuple[list[float], list[float]]] = {
    "signed": ([127.5], [127.5]),
    "unit": ([0], [255]),
    "raw": ([0], [1]),
    "imagenet": ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
}


@dataclass(frozen=True)
class BackboneSource:
    name: str
    file: Path | None = None
    sha256: str | None = None
    pretrained: bool = True
    # timm or transformers, where one of them builds the network from the file's folder.
    library: str | None = None
    plugin: Any = None
    # In place of the network's own. An ONNX file has none of its own, unless it states them.
    channels: Channels | None = None
    scaling: Scaling | None = None

    @property
    def input_unknown(self) -> bool:
        is_onnx = self.file is not None and self.file.suffix == ".onnx"
        return is_onnx and not (self.channels and self.scaling)

    def with_input(self, channels: Channels | None, scaling: Scaling | None) -> BackboneSource:
        return replace(self, channels=channels or self.channels, scaling=scaling or self.scaling)


def is_plugin_file(reference: str) -> bool:
    return ".py:" in reference or reference.endswith(".py")


def refuse_plugin_file(reference: str, owner: str, kind: str) -> None:
    """A stored run or study may name an installed plugin, but never a file to run."""
    if is_plugin_file(reference):
        raise KinbenchError(
            f"This {owner}'s {kind} came from a file. If you trust it, add --{kind} {reference}"
        )


def find_backbone(reference: str) -> BackboneSource:
    if reference in RANDOM:
        return BackboneSource(reference, pretrained=False)
    path = Path(reference).expanduser()
    plugins = [each.name for each in registry.installed("backbone")]
    if is_plugin_file(reference) or (reference in plugins and reference not in PACKS):
        from kinbench.backbones.loading import plugin_backbone

        return plugin_backbone(reference)
    if path.is_dir() and hub.weight_files(path):
        return _in_folder(path.absolute().name, path)
    if reference in PACKS or path.exists():
        return _in_file(path.absolute().name, pack_model(reference, "recogniser"))
    is_file = path.suffix.lower() in _FILE_SUFFIXES
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", reference) and not is_file:
        return _in_folder(reference, hub.fetch(reference))
    if "/" in reference or path.suffix:
        raise KinbenchError(f"There is no backbone file or folder {path}.")
    raise unknown_name("backbone", reference, [*NAMED, *plugins])


def _in_folder(name: str, folder: Path) -> BackboneSource:
    weights, library = hub.weight_files(folder), hub.library_of(folder)
    settings = [folder / hub.CONFIG, folder / hub.PREPROCESSOR] if library else []
    sha256 = _digest([*weights, *filter(Path.is_file, settings)])
    return BackboneSource(name, weights[0], sha256, library=library)


def _in_file(name: str, file: Path) -> BackboneSource:
    if file.suffix != ".onnx":
        return BackboneSource(name, file, _digest([file]))
    # A large ONNX model keeps its weights in a file beside it.
    beside = (file.with_name(file.name + ending) for ending in (".data", "_data"))
    source = BackboneSource(name, file, _digest([file, *filter(Path.is_file, beside)]))
    if is_insightfaces(file.name, source.sha256):
        return source.with_input("rgb", "signed")
    from kinbench.backbones.onnx_frozen import FrozenOnnx

    return replace(source, **FrozenOnnx(file).stated_input)


def _digest(files: list[Path]) -> str:
    for file in files:
        refuse_lfs_pointer(file)
    digests = list(map(file_digest, files))
    return digest_of(digests) if len(digests) > 1 else digests[0]


def detector_beside(backbone: str) -> str | None:
    """The backbone's own pack's, or else the default pack's. Random weights expect no alignment."""
    if backbone in RANDOM:
        return None
    path = Path(backbone).expanduser()
    folder = path.parent if path.suffix == ".onnx" else path
    if backbone in PACKS:
        return backbone
    return str(folder) if folder.is_dir() and models_in(folder, "detector") else DEFAULT_PACK
