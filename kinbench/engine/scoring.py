"""Encodes each distinct face once and scores pairs by index, in bounded chunks."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kinbench.data.pairs import links_of
from kinbench.engine import distributed
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.frozen import FrozenOutputs, FrozenStem, for_inference
from kinbench.engine.trunk import Layers, faster_trunk, trunk_layers
from kinbench.errors import MethodFailed
from kinbench.method import Method
from kinbench.progress import progress

PAIRS_AT_ONCE = 1024
VALUES_AT_ONCE = {"cpu": 2**20, "cuda": 2**25, "mps": 2**23}


@dataclass(frozen=True)
class Scored:
    """A score for each pair, and the encodings of the faces whose sorted numbers are `numbers`."""

    scores: np.ndarray
    numbers: np.ndarray
    encodings: Tensor


@dataclass
class Scorer:
    """Computes in float32, whatever the precision of training."""

    method: Method
    faces: DeviceFaces
    outputs: FrozenOutputs = field(default_factory=FrozenOutputs)
    # The trunk's first layers, which do not change while this scorer is in use.
    stem: FrozenStem = field(init=False)

    def __post_init__(self) -> None:
        size = getattr(self.method.backbone, "input_size", self.faces.store.size)
        weights = sum(
            each.numel() for layer in trunk_layers(self.method) for each in layer.parameters()
        )
        self._chunk = self.faces.device.encoding_batch(size, weights)
        self.freeze_stem(0)

    def freeze_stem(self, layers: int) -> None:
        self.stem = self._stem_of(layers)

    def _stem_of(self, layers: int) -> FrozenStem:
        return FrozenStem(trunk_layers(self.method)[:layers], self.outputs, self._chunk)

    @property
    def batch(self) -> int:
        """Past a frozen stem the maps are smaller, so a CPU's cache holds more of them."""
        return self._chunk * (
            3 if self.stem.length and self.faces.device.where.type == "cpu" else 1
        )

    def encode(
        self, numbers: np.ndarray, encode: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """The encodings of these faces, in float32 on the device."""
        encode = encode or self.method.encode
        size = self.batch * distributed.world_size()
        parts = (numbers[start : start + size] for start in range(0, len(numbers), size))

        def checked(faces: Tensor) -> Tensor:
            rows = encode(faces)
            if not isinstance(rows, Tensor) or rows.dim() < 2 or len(rows) != len(faces):
                raise MethodFailed("encode() must return a tensor with one row for each face.")
            return rows.float()

        encodings, done = torch.empty(0), 0
        self.method.eval()
        self.faces.device.allow_tf32(False)
        with torch.no_grad(), self._folded_trunk(), progress("Encoding", len(numbers)) as bar:
            for faces in self.faces.batches(parts):
                rows = distributed.shared_rows(checked, faces)
                if not done:
                    encodings = rows.new_empty(len(numbers), *rows.shape[1:])
                encodings[done : done + len(rows)] = rows
                done += len(rows)
                bar.update(len(rows))
        return encodings

    def score(self, pairs: pd.DataFrame, *, one_by_one: bool = False) -> Scored:
        """A row with companions gets the mean score of the faces on its first side."""
        links = links_of(pairs)
        # Sorted by content, the faces and pairs reach the method in no list's order.
        numbers, place = np.unique(self.faces.numbers(links.names.tolist()), return_inverse=True)
        encodings = self.encode(numbers)
        sides = np.array([place[links.first], place[links.second]])
        parts = np.split(sides, sides.shape[1], axis=1) if one_by_one else [sides]
        scores = np.concatenate([self.score_rows(encodings, *part) for part in parts])
        return Scored(links.mean_by_row(scores).astype(np.float32), numbers, encodings)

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

    def _folded_trunk(self) -> AbstractContextManager[None]:
        layers = trunk_layers(self.method)

        @cache
        def stretch(start: int, stop: int) -> Layers:
            if start:
                return for_inference(layers[start:stop])
            stem = self.stem if stop >= self.stem.length else self._stem_of(stop)
            rest = for_inference(layers[stem.length : stop])
            return lambda faces: rest(stem(faces))

        return faster_trunk(self.method, stretch)
