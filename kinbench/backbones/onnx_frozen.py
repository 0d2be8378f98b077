"""Runs any ONNX face model in onnxruntime. It cannot be trained there."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kinbench.errors import KinbenchError
from kinbench.onnx_session import open_session

_TYPES = {"float": "float32", "float16": "float16", "double": "float64", "uint8": "uint8"}
_FACES_AT_ONCE = 4


class FrozenOnnx(nn.Module):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._session = open_session(path, threads=torch.get_num_threads(), log_level=4)
        self.path, self.why_frozen = path, ""
        self._input, *others = self._session.get_inputs()
        shape = self._input.shape
        self._type = _TYPES.get(self._input.type.removeprefix("tensor(").removesuffix(")"))
        if others or len(shape) != 4 or not self._type:
            raise KinbenchError(f"{path} is not a face recogniser: it needs one input, an image.")
        self._channels_last = shape[3] == 3
        self.size: int = shape[2] if isinstance(shape[2], int) else 112
        self._batch: int | None = shape[0] if isinstance(shape[0], int) and shape[0] > 0 else None
        if not self._gives_vectors(3):
            # Some exports say that they take any batch, and then reshape it as one face.
            self._batch = 1
            if not self._gives_vectors(1):
                raise KinbenchError(f"{path} is not a face recogniser: it gives no vector a face.")

    @property
    def stated_input(self) -> dict[str, Any]:
        """What the file says of its pixels, in ONNX's standard metadata or by taking bytes."""
        meanings = {
            **{"rgb8": ("channels", "rgb"), "bgr8": ("channels", "bgr")},
            "normalized_1_1": ("scaling", "signed"),
            "normalized_0_1": ("scaling", "unit"),
            "nominalrange_0_255": ("scaling", "raw"),
        }
        values = self._session.get_modelmeta().custom_metadata_map.values()
        stated = dict(meanings[each.lower()] for each in values if each.lower() in meanings)
        return stated | ({"scaling": "raw"} if self._type == "uint8" else {})

    def _gives_vectors(self, faces: int) -> bool:
        try:
            outputs = self(torch.zeros(faces, 3, self.size, self.size))
        except Exception:  # onnxruntime's errors have no common base.
            return False
        return any(len(each) == faces and each[0].squeeze().dim() == 1 for each in outputs)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        feed = (pixels.movedim(1, 3) if self._channels_last else pixels).detach().cpu().numpy()
        if self._batch:
            # A model with a fixed batch size gets faces again to fill its last batch.
            feed = np.resize(feed, (len(feed) + -len(feed) % self._batch, *feed.shape[1:]))
        feed, batch = np.ascontiguousarray(feed, self._type), self._batch or _FACES_AT_ONCE
        runs = [
            self._session.run(None, {self._input.name: feed[start : start + batch]})
            for start in range(0, len(feed), batch)
        ]
        outputs = (np.concatenate(parts) for parts in zip(*runs, strict=True) if parts[0].ndim)
        return [
            torch.from_numpy(each[: len(pixels)]).to(pixels.device, torch.float32)
            for each in outputs
            if len(each) == len(feed)
        ]

    def extra_repr(self) -> str:
        return str(self.path)

    def __deepcopy__(self, memo: Any) -> FrozenOnnx:
        return self
