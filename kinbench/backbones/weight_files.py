"""Reads weight files into flat dictionaries of tensors, without running any code in them."""

import argparse
import codecs
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from safetensors.torch import load_file

from kinbench.errors import KinbenchError

_ARRAY_PARTS = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("numpy.core.multiarray", "scalar"): np.float32().__reduce__()[0],
    ("numpy.core.numeric", "_frombuffer"): np.empty(1).__reduce_ex__(5)[0],
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): codecs.encode,
}
# Lightning stores its callbacks' classes and its settings beside AdaFace's weights.
_LIGHTNING_EXTRAS = ("pytorch_lightning.", "lightning.")


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (part := _ARRAY_PARTS.get((module.replace("._core", ".core"), name))) is None:
            raise _would_run_code([f"{module}.{name}"])
        return part


def _would_run_code(names: list[str]) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"it would run code ({', '.join(names)}), and only arrays are allowed"
    )


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        if path.suffix in (".pkl", ".npy"):
            with path.open("rb") as file:
                return _flatten(_read_arrays(file))
        stored = _read_torch(path)
        # Lightning's checkpoints, and then arcface_torch's.
        return _flatten(stored.get("state_dict", stored.get("state_dict_backbone", stored)))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        if "weights_only" in reason:
            reason = "it holds more than tensors, and loading it could run code"
        raise KinbenchError(f"The weight file {path} was refused: {reason}.") from error


def _read_torch(path: Path) -> Any:
    names = (
        torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if zipfile.is_zipfile(path)
        else []
    )
    extras = [name for name in names if name.startswith(_LIGHTNING_EXTRAS)]
    if unsafe := sorted(set(names) - {*extras, "argparse.Namespace"}):
        raise _would_run_code(unsafe)
    inert = [(OrderedDict if "Dict" in name else type("Inert", (), {}), name) for name in extras]
    with torch.serialization.safe_globals([argparse.Namespace, *inert]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _read_arrays(file: BinaryIO) -> Any:
    if file.read(6) == np.lib.format.MAGIC_PREFIX:
        # MMdnn wrote TeamCNU's file with np.save: a header, then a pickled array of one dictionary.
        file.seek(0)
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
    else:
        file.seek(0)
    stored = _ArrayUnpickler(file, encoding="latin1").load()
    return stored.item() if isinstance(stored, np.ndarray) else stored


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, torch.Tensor]:
    flat: dict[str, torch.Tensor] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if torch.is_tensor(value) else torch.tensor(value)
    return flat
