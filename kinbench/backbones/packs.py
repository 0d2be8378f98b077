"""insightface's model packs: a face detector and a recogniser, as ONNX files in one folder."""

import zipfile
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock

from kinbench.downloads import download
from kinbench.errors import KinbenchError, unknown_name
from kinbench.files import cache_folder, file_digest, replacing

RELEASE_URL = "https://github.com/deepinsight/insightface/releases/download/model-zoo"
DEFAULT_PACK = "buffalo_l"
Role = Literal["detector", "recogniser"]


class Pack(NamedTuple):
    summary: str
    detector: str
    recogniser: str
    zip_sha256: str
    recogniser_sha256: str | None = None


PACKS = {
    "buffalo_l": Pack(
        "IResNet-50 trained on WebFace600K",
        "det_10g.onnx",
        "w600k_r50.onnx",
        "80ffe37d8a5940d59a7384c201a2a38d4741f2f3c51eef46ebb28218a7b0ca2f",
    ),
    "buffalo_s": Pack(
        "MobileFaceNet trained on WebFace600K",
        "det_500m.onnx",
        "w600k_mbf.onnx",
        "d85a87f503f691807cd8bb97128bdf7a0660326cd9cd02657127fa978bab8b5e",
        "9cc6e4a75f0e2bf0b1aed94578f144d15175f357bdc05e815e5c4a02b319eb4f",
    ),
    "antelopev2": Pack(
        "IResNet-100 trained on Glint360K",
        "scrfd_10g_bnkps.onnx",
        "glintr100.onnx",
        "8e182f14fc6e80b3bfa375b33eb6cff7ee05d8ef7633e738d1c89021dcf0c5c5",
    ),
}
_DETECTOR_PREFIXES = ("det_", "scrfd")
_UNUSED_MODELS = ("1k3d68", "2d106det", "genderage", "._")


def is_insightfaces(name: str, sha256: str | None) -> bool:
    """Whether a file is a pack's recogniser: by its content where that is known, else by name."""
    return any(
        sha256 == pack.recogniser_sha256 if pack.recogniser_sha256 else name == pack.recogniser
        for pack in PACKS.values()
    )


def models_in(folder: Path, role: Role) -> list[Path]:
    # antelopev2 unzips one level too deep.
    files = sorted(folder.glob("*.onnx")) or sorted(folder.glob("*/*.onnx"))
    return [
        file
        for file in files
        if not file.name.startswith(_UNUSED_MODELS)
        and file.name.startswith(_DETECTOR_PREFIXES) == (role == "detector")
    ]


def pack_model(pack: str, role: Role) -> Path:
    """The ONNX file for `role`, from a pack's name, a pack's folder or the file itself."""
    path = Path(pack).expanduser()
    if pack in PACKS and not path.exists():
        return _installed(pack, getattr(PACKS[pack], role))
    if path.is_file():
        return path
    if not path.is_dir():
        raise unknown_name(f"{role} file, folder or pack", pack, PACKS)
    found = models_in(path, role)
    if len(found) != 1:
        raise KinbenchError(
            f"{path} holds {len(found)} ONNX files that could be the {role}. Name the file itself."
        )
    return found[0]


def _installed(name: str, model: str) -> Path:
    for existing in (Path.home() / ".insightface" / "models" / name).rglob(model):
        return existing
    folder = cache_folder("models", name)
    with FileLock(folder / ".lock"):
        if not (folder / model).exists():
            _unpack(name, folder)
    return folder / model


def _unpack(name: str, folder: Path) -> None:
    pack, archive = PACKS[name], folder / f"{name}.zip"
    if not archive.exists() or file_digest(archive) != pack.zip_sha256:
        download(f"{RELEASE_URL}/{name}.zip", archive, file_digest, pack.zip_sha256)
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.namelist():
            if Path(member).name in (pack.detector, pack.recogniser):
                with replacing(folder / Path(member).name) as scratch:
                    scratch.write_bytes(zipped.read(member))
    archive.unlink()
