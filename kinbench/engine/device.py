"""Where and at what precision a run computes."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kinbench.errors import KinbenchError


@dataclass(frozen=True)
class Device:
    where: torch.device
    # Of training steps. Scores are always computed in float32.
    precision: str

    @classmethod
    def choose(cls, name: str = "auto", precision: str = "auto") -> Device:
        where = _find(name)
        if precision == "auto":
            precision = "bfloat16" if _fast_at_bfloat16(where) else "float32"
        elif precision == "bfloat16" and where.type == "cuda" and not _fast_at_bfloat16(where):
            raise KinbenchError("This GPU has no bfloat16. Pass --precision float32.")
        return cls(where, precision)

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.where.type, torch.bfloat16, self.precision == "bfloat16")

    def allow_tf32(self, allowed: bool) -> None:
        """TF32 rounds float32 products to ten bits, which suits training and not stored scores."""
        if self.where.type == "cuda":
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed

    def upload(self, array: np.ndarray) -> Tensor:
        """Copy to the device without making the host wait."""
        tensor = torch.from_numpy(array)
        if self.where.type == "cuda":
            return tensor.pin_memory().to(self.where, non_blocking=True)
        return tensor.to(self.where)

    def encoding_batch(self, face_size: int, weights: int) -> int:
        if self.where.type != "cpu":
            return 256
        if not weights:
            # onnxruntime has the network. Its threads and torch's spin a while after each turn.
            return 64
        # Two faces a thread keep the maps in the cache, and small enough for malloc to reuse.
        cached = min(2 * torch.get_num_threads(), 32) * 112**2 // face_size**2
        # Every batch packs the weights anew, which a large network repays only on more faces.
        return max(2, cached, min(weights // 3_000_000, 16))

    def prepare(self) -> None:
        if self.where.type == "cuda":
            torch.cuda.set_device(self.where)
            # The autotuner is off: it takes seconds for each shape of batch, and two processes may
            # time their way to different algorithms, and so to different scores.
            torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False


def _find(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    kind, _, index = name.partition(":")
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
