"""A padded 3×3 convolution by Winograd's method (Lavin and Gray, 2016), for CPUs.

A 4×4 tile of the output takes 36 products instead of 144, and a 5×5 one 49 instead of 225. The
transforms into and out of tiles are sparse sums of pixels, which `embedding_bag` does in one pass,
padding and layout included.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kinbench.backbones.memory import empty, product

# For each tile's side, points that round little. Infinity is one more.
POINTS = {4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2), 5: (0, 1, -1, 2, -2, 1 / 2)}
# With less than this, the transforms cost more than they save.
MIN_CHANNELS, MIN_PIXELS = 64, 384


def suits(conv: nn.Conv2d, maps: Tensor) -> bool:
    """In bfloat16 the transforms would round too much."""
    return (
        maps.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and (conv.kernel_size, conv.groups) == ((3, 3), 1)
        and conv.stride == conv.padding == conv.dilation == (1, 1)
        and min(conv.in_channels, conv.out_channels) >= MIN_CHANNELS
        and maps[:, 0].numel() >= MIN_PIXELS
    )


class Winograd:
    """The convolution by one weight. `backward` adds up that weight's gradient over its calls."""

    def __init__(self, weight: Tensor, height: int) -> None:
        # The larger tile's transforms cost more, so it must save a tenth of the products a side.
        self._tile = 5 if math.ceil(height / 5) * 7 < 0.9 * math.ceil(height / 4) * 6 else 4
        self._transform = _kernel_transform(self._tile).expand(len(weight), -1, -1)
        taps = weight.permute(0, 2, 3, 1).flatten(1, 2)
        # Places in a tile × output channels × input channels.
        self._kernels = product(self._transform, taps).transpose(0, 1)

    def __call__(self, maps: Tensor) -> Tensor:
        inputs, outputs = _tilings(self._tile, len(maps), *maps.shape[2:])
        return outputs.join(product(inputs.cut(maps), self._kernels.mT))

    def backward(self, maps: Tensor, gradient: Tensor) -> Tensor:
        inputs, outputs = _tilings(self._tile, len(maps), *maps.shape[2:])
        tiles = outputs.cut(gradient)
        self._for_kernels.baddbmm_(tiles.mT, inputs.cut(maps))
        return inputs.join(product(tiles, self._kernels))

    def weight_gradient(self) -> Tensor:
        gradient = product(self._transform.mT, self._for_kernels.transpose(0, 1))
        return gradient.unflatten(1, (3, 3)).permute(0, 3, 1, 2)

    @cached_property
    def _for_kernels(self) -> Tensor:
        return empty(*self._kernels.shape).zero_()


def _at_points(tile: int, coefficients: int) -> np.ndarray:
    """The matrix that evaluates a polynomial at each of the tile's points."""
    finite = np.vander(POINTS[tile], coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])


@cache
def _kernel_transform(tile: int) -> Tensor:
    return torch.from_numpy(np.kron(_at_points(tile, 3), _at_points(tile, 3))).float()


class _Tiling:
    """A linear map from N×C×H×W to places × tiles × C, and its transpose."""

    def __init__(self, shape: tuple[int, ...], transform: np.ndarray, padding: int) -> None:
        from scipy import sparse

        self._shape = faces, height, width = shape
        self._span = span = len(transform)
        down, across = (
            sparse.csr_array(_along_axis(size, transform, padding)) for size in (height, width)
        )
        matrix = sparse.kron(sparse.block_diag([down] * faces), across, format="csr")
        rows = np.arange(matrix.shape[0]).reshape(-1, span, across.shape[0] // span, span)
        # Cutting tile by tile reads each pixel while it is in the cache. Products come by place.
        self._cut = _multiplier(matrix[rows.transpose(0, 2, 1, 3).ravel()])
        self._join = _multiplier(matrix[rows.transpose(1, 3, 0, 2).ravel()].T.tocsr())

    def cut(self, maps: Tensor) -> Tensor:
        rows = self._cut(maps.detach().permute(0, 2, 3, 1).contiguous().flatten(0, 2))
        return rows.unflatten(0, (-1, self._span**2)).transpose(0, 1)

    def join(self, tiles: Tensor) -> Tensor:
        return self._join(tiles.flatten(0, 1)).unflatten(0, self._shape).permute(0, 3, 1, 2)


def _along_axis(size: int, transform: np.ndarray, padding: int) -> np.ndarray:
    span, reach = transform.shape
    tile = span - 2
    count = math.ceil(size / tile)
    band = np.zeros((count, span, tile * count + 2 * padding), np.float32)
    for number in range(count):
        band[number, :, tile * number : tile * number + reach] = transform
    return band.reshape(count * span, -1)[:, padding : padding + size]


def _multiplier(matrix: Any) -> Callable[[Tensor], Tensor]:
    """Multiplies by a CSR matrix, over twice as fast as torch's own sparse product."""
    return partial(
        functional.embedding_bag,
        torch.from_numpy(matrix.indices).int(),
        offsets=torch.from_numpy(matrix.indptr).int(),
        per_sample_weights=torch.from_numpy(matrix.data),
        mode="sum",
        include_last_offset=True,
    )


@lru_cache(32)
def _tilings(tile: int, *shape: int) -> tuple[_Tiling, _Tiling]:
    """Those of the input and of the output, for this many faces of this height and width."""
    # Rounded, so that its zeros are exact and drop out of the sums.
    interpolation = np.linalg.inv(_at_points(tile, tile + 2)).T.round(12)
    return _Tiling(shape, interpolation, 1), _Tiling(shape, _at_points(tile, tile), 0)
