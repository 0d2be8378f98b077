"""Encodes each distinct face once and scores pairs by index, in bounded chunks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kinbench.backbones.backbone import Trunk
from kinbench.backbones.frozen import FrozenStem, for_inference
from kinbench.data.pairs import links_of, side_codes
from kinbench.data.store import Faces
from kinbench.engine import distributed
from kinbench.engine.device import Device
from kinbench.errors import MethodFailed
from kinbench.method import Method
from kinbench.progress import progress

PAIRS_AT_ONCE = 1024
VALUES_AT_ONCE = {"cpu": 2**20, "cuda": 2**25, "mps": 2**23}
MAX_DEVICE_FACE_BYTES = 4 * 2**30


class DeviceFaces:
    """Gives faces as uint8 N×3×H×W, channels last. A GPU holds them all if they are few enough."""

    def __init__(self, faces: Faces, device: Device) -> None:
        self.store, self.device = faces, device
        self._resident = None
        if device.where.type == "cuda" and 3 * len(faces) * faces.size**2 <= MAX_DEVICE_FACE_BYTES:
            self._resident = torch.from_numpy(faces.take(np.arange(len(faces)))).to(device.where)

    def numbers(self, names: list[str]) -> np.ndarray:
        return np.array([self.store.number[name] for name in names], dtype=np.int64)

    def sides(self, pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        first, second, names = side_codes(pairs)
        numbers = self.numbers(names)
        return numbers[first], numbers[second]

    def take(self, numbers: np.ndarray) -> Tensor:
        if self._resident is None:
            return self.device.upload(self.store.take(numbers)).permute(0, 3, 1, 2)
        return self._resident[self.device.upload(numbers)].permute(0, 3, 1, 2)


@dataclass
class Scorer:
    """`stem` stands for the trunk's first `frozen` layers, where training leaves them alone."""

    method: Method
    faces: DeviceFaces
    stem: FrozenStem | None = None
    frozen: int = 0

    def freeze_stem(self, layers: int) -> None:
        self.frozen, self.stem = (layers, self._stem_of(layers)) if layers > 1 else (0, None)

    def _stem_of(self, layers: int) -> FrozenStem:
        backbone, device = self.method.backbone, self.faces.device
        chunk = max(2, device.encoding_batch(backbone.input_size) // 2)
        return FrozenStem(list(backbone.trunk)[:layers], device.dtype, chunk)

    def after_stem(self, rest: Trunk) -> Trunk:
        stem = self.stem
        return (lambda faces: rest(stem(faces))) if stem else rest

    def encode(
        self, numbers: np.ndarray, encode: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """The encodings of these faces, in float32 on the device."""
        encode = encode or self.method.encode
        device = self.faces.device
        batch = device.encoding_batch(self.method.backbone.input_size)

        def encode_part(part: Tensor) -> Tensor:
            rows = encode(self.faces.take(part.cpu().numpy()))
            if not isinstance(rows, Tensor) or rows.dim() < 2 or len(rows) != len(part):
                raise MethodFailed("encode() must return a tensor with one row for each face.")
            return rows.float()

        encodings, done = torch.empty(0), 0
        with self._inference(), device.autocast(), progress("Encoding", len(numbers)) as advance:
            for part in torch.from_numpy(numbers).split(batch * distributed.world_size()):
                rows = distributed.shared_rows(encode_part, part)
                if not done:
                    encodings = rows.new_empty(len(numbers), *rows.shape[1:])
                encodings[done : done + len(rows)] = rows
                done += len(rows)
                advance(len(rows))
        return encodings

    def score(self, pairs: pd.DataFrame) -> Scored:
        """A row with companions gets the mean score of the faces on its first side."""
        links = links_of(pairs)
        # Sorted by content, the faces and pairs reach the method in no list's order.
        numbers, place = np.unique(self.faces.numbers(links.names), return_inverse=True)
        encodings = self.encode(numbers)
        scores = self.score_rows(encodings, place[links.first], place[links.second])
        means = np.bincount(links.row, scores) / np.bincount(links.row)
        return Scored(means.astype(np.float32), numbers, encodings)

    @torch.no_grad()
    def score_rows(self, encodings: Tensor, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        device = self.faces.device
        keys, position = np.unique(first * len(encodings) + second, return_inverse=True)
        values = VALUES_AT_ONCE[device.where.type]
        chunk = min(max(1, values // encodings[0].numel()), PAIRS_AT_ONCE)
        scores = encodings.new_empty(len(keys))
        self.method.eval()
        for start in range(0, len(keys), chunk):
            part = device.upload(keys[start : start + chunk])
            found = self.method.score(
                encodings[part // len(encodings)], encodings[part % len(encodings)]
            )
            if not isinstance(found, Tensor) or found.shape != part.shape:
                raise MethodFailed("score() must return a tensor of shape (N,) for N pairs.")
            scores[start : start + chunk] = found
        if not scores.isfinite().all():
            raise MethodFailed(
                "Some scores are NaN or infinite. If training diverged, lower the learning rate."
            )
        return scores.cpu().numpy()[position]

    @contextmanager
    def _inference(self) -> Iterator[None]:
        backbone = self.method.eval().backbone

        def folded(start: int, stop: int | None = None) -> Trunk:
            return for_inference(list(backbone.trunk)[start:stop], self.faces.device.dtype)

        @cache
        def split(cut: int) -> tuple[Trunk, Trunk]:
            if cut < self.frozen:
                return self._stem_of(cut), folded(cut)
            return self.after_stem(folded(self.frozen, cut)), folded(cut)

        with torch.no_grad(), backbone.trunk_replaced(self.after_stem(folded(self.frozen)), split):
            yield


@dataclass(frozen=True)
class Scored:
    """A score for each pair, and the encodings of the faces whose sorted numbers are `numbers`."""

    scores: np.ndarray
    numbers: np.ndarray
    encodings: Tensor
