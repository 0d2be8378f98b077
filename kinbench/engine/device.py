"""Where and at what precision a run computes."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kinbench.errors import KinbenchError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, name: str = "auto", precision: str = "auto") -> Device:
        where = _find(name)
        half = precision == "bfloat16" or (precision == "auto" and _fast_at_bfloat16(where))
        return cls(where, torch.bfloat16 if half else torch.float32)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.where.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def upload(self, array: np.ndarray) -> Tensor:
        """Copy to the device without making the host wait."""
        tensor = torch.from_numpy(array)
        if self.where.type == "cuda":
            return tensor.pin_memory().to(self.where, non_blocking=True)
        return tensor.to(self.where)

    def encoding_batch(self, face_size: int) -> int:
        # On a CPU, a batch's activations should stay in the cache.
        return max(4, 16 * 112**2 // face_size**2) if self.where.type == "cpu" else 256

    def prepare(self) -> None:
        if self.where.type == "cuda":
            torch.cuda.set_device(self.where)
            torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
        elif platform.libc_ver()[0] == "glibc":
            # Otherwise every large activation is mapped, faulted in and unmapped at every step.
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
            libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _find(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise KinbenchError(f"Unknown device '{name}'. Choose auto, cpu, cuda, cuda:N or mps.")
    if kind == "cpu":
        return torch.device("cpu")
    number = int(index or (os.environ.get("LOCAL_RANK", "0") if kind == "cuda" else 0))
    if number >= getattr(torch, kind).device_count():
        raise KinbenchError(f"torch sees no device '{name}' here. Pass --device cpu.")
    return torch.device(kind, number)


def _fast_at_bfloat16(where: torch.device) -> bool:
    if where.type == "cuda":
        return torch.cuda.get_device_capability(where)[0] >= 8
    return where.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
