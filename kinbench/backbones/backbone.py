"""The one shape that every backbone takes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kinbench.backbones.layers import Pixels, Residual
from kinbench.errors import KinbenchError

Trunk = Callable[[Tensor], Tensor]


class Features(NamedTuple):
    embedding: Tensor
    feature_map: Tensor


class Backbone(nn.Module):
    """Takes RGB faces in 0–255, N×3×H×W. `trunk` gives the last map and `head` the embedding."""

    def __init__(
        self, pixels: Pixels, trunk: Iterable[nn.Module], head: Iterable[nn.Module]
    ) -> None:
        super().__init__()
        self.trunk = nn.Sequential(pixels, *trunk)
        self.head = nn.Sequential(*head)
        self.input_size = pixels.size
        self._stand_in: list[Trunk] = []
        with torch.no_grad():
            sample = self.eval()(torch.zeros(1, 3, pixels.size, pixels.size))
        self.embedding_size: int = sample.embedding.shape[1]
        self.map_shape: tuple[int, ...] = tuple(sample.feature_map.shape[1:])

    def forward(self, faces: Tensor) -> Features:
        return self._features((self._stand_in[-1] if self._stand_in else self.trunk)(faces))

    def with_inner_map(self, faces: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """The embedding, and the last residual block's output at one resolution, 0 the coarsest."""
        maps, by_size = faces, {}
        for layer in self.trunk:
            maps = layer(maps)
            if isinstance(layer, Residual):
                by_size[maps.shape[-1]] = maps
        if level >= len(by_size):
            raise KinbenchError(f"The backbone has the levels 0 to {len(by_size) - 1} only.")
        return self._features(maps).embedding, by_size[sorted(by_size)[level]]

    def _features(self, feature_map: Tensor) -> Features:
        # The head is cheap, and rounding the embedding to bfloat16 would blur close scores.
        with torch.autocast(feature_map.device.type, enabled=False):
            precise = feature_map.to(torch.promote_types(feature_map.dtype, torch.float32))
            return Features(self.head(precise), precise)

    def last_blocks(self, count: int) -> list[Residual]:
        blocks = [layer for layer in self.trunk if isinstance(layer, Residual)]
        if count > len(blocks):
            raise KinbenchError(f"The backbone has {len(blocks)} residual blocks, not {count}.")
        return blocks[len(blocks) - count :]

    def top_parameters(self, blocks: int | None) -> list[nn.Parameter]:
        """The parameters from the last `blocks` residual blocks onwards; all of them for None."""
        layers = list(self.trunk)
        if blocks is not None:
            layers = layers[layers.index(self.last_blocks(blocks)[0]) :] if blocks else []
        return [parameter for layer in (*layers, self.head) for parameter in layer.parameters()]

    @contextmanager
    def trunk_replaced(self, equivalent: Trunk) -> Iterator[None]:
        """For the harness: compute the trunk another way, unseen by the method and its weights."""
        self._stand_in.append(equivalent)
        try:
            yield
        finally:
            self._stand_in.pop()
