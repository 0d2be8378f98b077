"""Brings faces from the face store to the device."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kinbench.data.pairs import side_codes
from kinbench.data.store import NumberedFaces
from kinbench.engine.device import Device

MAX_DEVICE_FACE_BYTES = 4 * 2**30
BATCHES_READ_AHEAD = 4


class DeviceFaces:
    """Gives faces as uint8 N×3×H×W, channels last. A GPU holds them all if they are few enough."""

    def __init__(self, faces: NumberedFaces, device: Device) -> None:
        self.store, self.device = faces, device
        self._resident = None
        if device.where.type == "cuda" and 3 * len(faces) * faces.size**2 <= MAX_DEVICE_FACE_BYTES:
            self._resident = torch.from_numpy(faces.take(np.arange(len(faces)))).to(device.where)
        self.reads_ahead = device.where.type != "cpu" and self._resident is None

    def numbers(self, names: list[str]) -> np.ndarray:
        return np.array([self.store.number[name] for name in names], dtype=np.int64)

    def sides(self, pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        first, second, names = side_codes(pairs)
        numbers = self.numbers(names.tolist())
        return numbers[first], numbers[second]

    def take(self, numbers: np.ndarray) -> Tensor:
        if self._resident is None:
            return self._upload(self.store.take(numbers))
        return self._resident[self.device.upload(numbers)].permute(0, 3, 1, 2)

    def batches(self, parts: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """The faces of each part. While a GPU works on one batch, a thread reads the next ones."""
        if not self.reads_ahead:
            yield from map(self.take, parts)
            return
        with ThreadPoolExecutor(1) as reader:
            pixels = reader.map(self.store.take, parts, buffersize=BATCHES_READ_AHEAD)
            yield from map(self._upload, pixels)

    def _upload(self, pixels: np.ndarray) -> Tensor:
        return self.device.upload(pixels).permute(0, 3, 1, 2)
