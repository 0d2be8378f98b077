"""Checkpoints: safetensors files with a versioned JSON description. No code runs on loading."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from kinbench.errors import KinbenchError
from kinbench.files import replacing
from kinbench.result import require_version

CHECKPOINT_VERSION = 1
Weights = dict[str, Tensor]


def file_name(fold: int | None, member: int | None) -> str:
    parts = {"fold": fold, "member": member}
    numbers = "".join(f"-{name}{number}" for name, number in parts.items() if number is not None)
    return f"checkpoint{numbers}.safetensors"


def snapshot(module: torch.nn.Module) -> Weights:
    return {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()}


def save(path: Path, sections: Mapping[str, Weights], description: Mapping[str, Any]) -> None:
    tensors = {
        f"{section}/{name}": tensor.contiguous()
        for section, weights in sections.items()
        for name, tensor in weights.items()
    }
    metadata = {"kinbench": json.dumps({"schema_version": CHECKPOINT_VERSION, **description})}
    with replacing(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, metadata)
            # safetensors makes a file that only its owner can read, unlike the run's other files.
            scratch.chmod(usual_mode)
        except SafetensorError as error:
            raise OSError(f"{path} could not be written: {error}") from error


def describe(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["kinbench"])
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise KinbenchError(f"{path} is not a readable kinbench checkpoint ({error}).") from error
    require_version(path, description, CHECKPOINT_VERSION)
    return description


def load(path: Path) -> tuple[dict[str, Weights], dict[str, Any]]:
    description = describe(path)
    sections: dict[str, Weights] = {}
    # Read, not mapped: Windows cannot replace a file that is mapped.
    for key, tensor in load_file(path, backend="pread").items():
        section, _, name = key.partition("/")
        sections.setdefault(section, {})[name] = tensor
    return sections, description


def optimizer_state(optimizer: torch.optim.Optimizer) -> tuple[Weights, dict[str, Any]]:
    """Its tensors, and the plain numbers that some optimisers keep beside them."""
    flat = {
        f"{index}/{name}": value
        for index, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }
    tensors = {key: value for key, value in flat.items() if torch.is_tensor(value)}
    return tensors, {key: value for key, value in flat.items() if key not in tensors}


def restore_optimizer(optimizer: torch.optim.Optimizer, flat: Mapping[str, Any]) -> None:
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    state: dict[int, dict[str, Any]] = {}
    for key, value in flat.items():
        index, _, name = key.partition("/")
        parameter = parameters[int(index)]
        if torch.is_tensor(value) and value.dim() and value.shape == parameter.shape:
            # Fused optimisers need the state in its parameter's memory layout.
            value = torch.empty_like(parameter).copy_(value)
        state.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
