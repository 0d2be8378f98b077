"""The one shape that every backbone takes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from kinbench.backbones.layers import Pixels, Residual
from kinbench.errors import NotApplicable


class Features(NamedTuple):
    """What a backbone gives for N faces.

    Attributes:
        embedding: A vector for each face, of the backbone's `embedding_size`.
        feature_map: The network's last feature map, N×C×H×W.
    """

    embedding: Tensor
    feature_map: Tensor


class Backbone(nn.Module):
    """The pretrained network that a method builds on. A method has it as `self.backbone`.

    Call it on RGB faces with values from 0 to 255, N×3×H×W, to get their `Features`. It applies its
    own input size, channel order and scaling. `trunk` makes the last feature map, and `head` makes
    the embedding of that map.

    Attributes:
        embedding_size: The length of an embedding.
        input_size: The side, in pixels, to which faces are resized.

    Example:
        >>> import torch
        >>> backbone = kinbench.load_backbone("random:tiny")
        >>> embedding, feature_map = backbone(torch.zeros(2, 3, 32, 32))
        >>> embedding.shape == (2, backbone.embedding_size)
        True
        >>> feature_map.shape == (2, *backbone.map_shape)
        True
    """

    def __init__(
        self, pixels: Pixels, trunk: Iterable[nn.Module], head: Iterable[nn.Module]
    ) -> None:
        super().__init__()
        self.trunk = nn.Sequential(pixels, *trunk)
        self.head = nn.Sequential(*head)
        self.input_size = pixels.size
        # For each layer that ends a block, the side of its map.
        sides: dict[int, int] = {}
        maps = torch.zeros(1, 3, pixels.size, pixels.size)
        with torch.no_grad():
            for end, layer in enumerate(self.eval().trunk, 1):
                maps = layer(maps)
                if isinstance(layer, Residual):
                    sides[end] = maps.shape[-1]
            sample = self._features(maps)
        self._level_ends = levels(sides)
        self.embedding_size: int = sample.embedding.shape[1]
        self._map_shape = tuple(sample.feature_map.shape[1:])

    @property
    def pixels(self) -> Pixels:
        return cast(Pixels, self.trunk[0])

    @property
    def map_shape(self) -> tuple[int, ...]:
        """The shape of one face's last feature map, C×H×W."""
        if 0 in self._map_shape:
            raise NotApplicable("This method needs a feature map, and the backbone gives none.")
        return self._map_shape

    def forward(self, faces: Tensor) -> Features:
        return self._features(self.trunk(faces))

    def with_inner_map(self, faces: Tensor, level: int) -> tuple[Tensor, Tensor]:
        """Return the faces' embeddings, and a feature map from inside the network.

        Args:
            faces: RGB faces with values from 0 to 255, N×3×H×W.
            level: Which resolution to take the last block's output from, 0 being the coarsest. A
                vision transformer has one resolution, so its levels are its layers, from the last.
        """
        end = self._end_of(level)
        inner = self.trunk[:end](faces)
        return self._features(self.trunk[end:](inner)).embedding, inner

    def _end_of(self, level: int) -> int:
        if level >= len(self._level_ends):
            raise NotApplicable(
                f"This method needs the backbone's inner map of level {level}, and it has "
                f"{len(self._level_ends)} levels, counted from 0."
            )
        return self._level_ends[level]

    def _features(self, feature_map: Tensor) -> Features:
        # The head is cheap, and rounding the embedding to bfloat16 would blur close scores.
        with torch.autocast(feature_map.device.type, enabled=False):
            precise = feature_map.to(torch.promote_types(feature_map.dtype, torch.float32))
            return Features(self.head(precise), precise)

    def last_blocks(self, count: int) -> list[Residual]:
        """Return a face recogniser's last residual blocks. You may append to their `branch`.

        Args:
            count: How many blocks to return.
        """
        blocks = [layer for layer in self.trunk if isinstance(layer, Residual)]
        if count > len(blocks):
            raise NotApplicable(
                f"This method extends {count} residual blocks, and the backbone has "
                f"{len(blocks)} that can be extended. The face recognisers' blocks can."
            )
        return blocks[len(blocks) - count :]

    def top_parameters(self, blocks: int | None) -> list[nn.Parameter]:
        """Return the parameters to fine-tune: those of the last blocks and of all that follows.

        Args:
            blocks: How many of the last blocks to include. None gives the whole network.
        """
        layers = list(self.trunk)
        if blocks is not None:
            residuals = [layer for layer in layers if isinstance(layer, Residual)]
            layers = layers[layers.index(last(residuals, blocks)[0]) :] if blocks else []
        return [parameter for layer in (*layers, self.head) for parameter in layer.parameters()]


def levels(sides: Mapping[int, int]) -> list[int]:
    """Given each block's resolution, the last block of each resolution, coarsest first."""
    by_side = {side: block for block, side in sides.items()}
    return [by_side[side] for side in sorted(by_side)]


def last[B](blocks: Sequence[B], count: int) -> Sequence[B]:
    if count > len(blocks):
        raise NotApplicable(
            f"This method trains the backbone's last {count} blocks, and it has {len(blocks)}. "
            "With the baselines, pass --set trained_blocks=N, or none for the whole network."
        )
    return blocks[len(blocks) - count :]
