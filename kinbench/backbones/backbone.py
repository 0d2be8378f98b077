"""The one shape that every backbone takes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kinbench.backbones.layers import Pixels, Residual
from kinbench.errors import KinbenchError

Trunk = Callable[[Tensor], Tensor]
# Gives the trunk's first so many layers, and the rest.
Split = Callable[[int], tuple[Trunk, Trunk]]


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
        self._ways: list[tuple[Trunk | None, Split | None]] = [(None, None)]
        maps, by_size = torch.zeros(1, 3, pixels.size, pixels.size), {}
        with torch.no_grad():
            for layer in self.eval().trunk:
                maps = layer(maps)
                if isinstance(layer, Residual):
                    by_size[maps.shape[-1]] = layer
            sample = self._features(maps)
        self._last_block_by_level = [by_size[size] for size in sorted(by_size)]
        self.embedding_size: int = sample.embedding.shape[1]
        self.map_shape: tuple[int, ...] = tuple(sample.feature_map.shape[1:])

    def forward(self, faces: Tensor) -> Features:
        equivalent = self._ways[-1][0]
        return self._features((self.trunk if equivalent is None else equivalent)(faces))

    def with_inner_map(self, faces: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """The embedding, and the last residual block's output at one resolution, 0 the coarsest."""
        blocks, split = self._last_block_by_level, self._ways[-1][1]
        if level >= len(blocks):
            raise KinbenchError(f"The backbone has the levels 0 to {len(blocks) - 1} only.")
        cut = list(self.trunk).index(blocks[level]) + 1
        first, rest = split(cut) if split else (self.trunk[:cut], self.trunk[cut:])
        inner = first(faces)
        return self._features(rest(inner)).embedding, inner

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
    def trunk_replaced(self, equivalent: Trunk, split: Split | None = None) -> Iterator[None]:
        """For the harness: compute the trunk another way, unseen by the method and its weights."""
        self._ways.append((equivalent, split))
        try:
            yield
        finally:
            self._ways.pop()
