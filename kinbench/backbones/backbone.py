"""The one shape that every backbone takes."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kinbench.backbones.layers import Pixels, Residual
from kinbench.errors import KinbenchError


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
        maps, end_by_size = torch.zeros(1, 3, pixels.size, pixels.size), {}
        with torch.no_grad():
            for end, layer in enumerate(self.eval().trunk, 1):
                maps = layer(maps)
                if isinstance(layer, Residual):
                    end_by_size[maps.shape[-1]] = end
            sample = self._features(maps)
        # For each resolution, coarsest first: the number of layers up to its last block's end.
        self._level_ends = [end_by_size[size] for size in sorted(end_by_size)]
        self.embedding_size: int = sample.embedding.shape[1]
        self.map_shape: tuple[int, ...] = tuple(sample.feature_map.shape[1:])

    def forward(self, faces: Tensor) -> Features:
        return self._features(self.trunk(faces))

    def with_inner_map(self, faces: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """The embedding, and the last residual block's output at one resolution, 0 the coarsest."""
        if level >= len(self._level_ends):
            raise KinbenchError(
                f"The backbone has the levels 0 to {len(self._level_ends) - 1} only."
            )
        end = self._level_ends[level]
        inner = self.trunk[:end](faces)
        return self._features(self.trunk[end:](inner)).embedding, inner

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
