"""What `--backbone` can name, and where its weights are. Nothing here imports torch."""

import re
from dataclasses import dataclass
from pathlib import Path

from kinbench.backbones.packs import DEFAULT_PACK, PACKS, models_in, pack_model
from kinbench.errors import KinbenchError, unknown_name
from kinbench.files import file_digest, refuse_lfs_pointer

RANDOM = {
    "random:tiny": "a three-block IResNet for 32×32 faces, untrained",
    **{f"random:iresnet{depth}": f"IResNet-{depth}, untrained" for depth in (18, 50, 100)},
    "random:vggface2-resnet50": "VGGFace2's ResNet50, untrained",
    "random:vggface2-senet50": "VGGFace2's SENet50, untrained",
}
NAMED = {name: pack.summary for name, pack in PACKS.items()} | RANDOM
_HUB_FILE = "model.safetensors"


@dataclass(frozen=True)
class BackboneSource:
    name: str
    file: Path | None = None
    sha256: str | None = None


def find_backbone(reference: str) -> BackboneSource:
    if reference in RANDOM:
        return BackboneSource(reference)
    path = Path(reference).expanduser()
    name = path.absolute().name
    if (path / _HUB_FILE).is_file():
        file = path / _HUB_FILE
    elif reference in PACKS or path.exists():
        file = pack_model(reference, "recogniser")
    elif re.fullmatch(r"\w[\w-]*/[\w-]+", reference) and not path.parent.is_dir():
        name, file = reference, _from_hub(reference)
    elif "/" in reference or path.suffix:
        raise KinbenchError(f"There is no backbone file or folder {path}.")
    else:
        raise unknown_name("backbone", reference, NAMED)
    refuse_lfs_pointer(file)
    return BackboneSource(name, file, file_digest(file))


def detector_beside(backbone: str) -> str | None:
    """The backbone's own pack's, or else the default pack's. Random weights expect no alignment."""
    if backbone in RANDOM:
        return None
    path = Path(backbone).expanduser()
    folder = path.parent if path.suffix == ".onnx" else path
    if backbone in PACKS:
        return backbone
    return str(folder) if folder.is_dir() and models_in(folder, "detector") else DEFAULT_PACK


def _from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, _HUB_FILE))
    except Exception as error:
        raise KinbenchError(
            f"'{repository}' is not a local path, and Hugging Face did not give its {_HUB_FILE} "
            f"({type(error).__name__}). Check the id, or download the file and pass its path."
        ) from error
