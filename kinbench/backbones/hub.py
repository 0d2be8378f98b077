"""Model folders as Hugging Face lays them out. Only settings and safetensors files are fetched."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from kinbench.errors import KinbenchError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"


def library_of(folder: Path) -> str | None:
    """None for a folder, such as CVLface's, whose weights kinbench reads itself."""
    config = _settings(folder / CONFIG)
    if "architecture" in config:
        return "timm"
    return "transformers" if "model_type" in config and "conf" not in config else None


def weight_files(folder: Path) -> list[Path]:
    """One file, or the shards of a large model. They may not have been fetched yet."""
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    shards = _settings(folder / INDEX).get("weight_map", {}).values()
    return sorted({folder / Path(name).name for name in shards})


def fetch(repository: str) -> Path:
    """The repository's folder in Hugging Face's cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def get(name: str) -> Path:
        return Path(hf_hub_download(repository, name)).parent

    try:
        try:
            folder = get(WEIGHTS)
        except EntryNotFoundError:
            for shard in weight_files(folder := get(INDEX)):
                get(shard.name)
        with suppress(EntryNotFoundError):
            get(CONFIG)
        if library_of(folder) == "transformers":
            get(PREPROCESSOR)
    except KinbenchError:
        raise
    except Exception as error:
        raise KinbenchError(
            f"'{repository}' is not a local path, and Hugging Face did not give it as an image "
            f"model with a {WEIGHTS} ({type(error).__name__}). Check the id, or download the model "
            "and pass its folder."
        ) from error
    return folder


def _settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError) as error:
        raise KinbenchError(f"{file} is not valid JSON: {error}.") from error
