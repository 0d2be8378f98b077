"""A padded 3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), for CPUs.

Each 4×4 tile of the output takes 36 products instead of 144. The transforms into and out of tiles
are sparse sums of pixels, which `embedding_bag` does in one pass, padding and layout included.
"""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kinbench.backbones.memory import empty, product

TILE, SPAN = 4, 6
# Reciprocal pairs round less than the usual ±1 and ±2. Infinity is the sixth point.
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
# With less than this, the transforms cost more than they save.
MIN_CHANNELS, MIN_TILES = 64, 32


def suits(conv: nn.Conv2d, maps: Tensor) -> bool:
    """In bfloat16 the transforms would round too much."""
    return (
        maps.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and (conv.kernel_size, conv.groups) == ((3, 3), 1)
        and conv.stride == conv.padding == conv.dilation == (1, 1)
        and min(conv.in_channels, conv.out_channels) >= MIN_CHANNELS
        and len(maps) * -(-maps.shape[2] // TILE) * -(-maps.shape[3] // TILE) >= MIN_TILES
    )


class Winograd:
    """The convolution by one weight. `backward` adds up that weight's gradient over its calls."""

    def __init__(self, weight: Tensor) -> None:
        self._transform = _kernel_transform().expand(len(weight), -1, -1)
        taps = weight.permute(0, 2, 3, 1).flatten(1, 2)
        # 36 × output channels × input channels.
        self._kernels = product(self._transform, taps).transpose(0, 1)

    def __call__(self, maps: Tensor) -> Tensor:
        inputs, outputs = _tilings(len(maps), *maps.shape[2:])
        return outputs.join(product(inputs.cut(maps), self._kernels.mT))

    def backward(self, maps: Tensor, gradient: Tensor) -> Tensor:
        inputs, outputs = _tilings(len(maps), *maps.shape[2:])
        tiles = outputs.cut(gradient)
        self._for_kernels.baddbmm_(tiles.mT, inputs.cut(maps))
        return inputs.join(product(tiles, self._kernels))

    def weight_gradient(self) -> Tensor:
        gradient = product(self._transform.mT, self._for_kernels.transpose(0, 1))
        return gradient.unflatten(1, (3, 3)).permute(0, 3, 1, 2)

    @cached_property
    def _for_kernels(self) -> Tensor:
        return empty(*self._kernels.shape).zero_()


def _at_points(coefficients: int) -> np.ndarray:
    """The matrix that evaluates a polynomial at each point."""
    return np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


@cache
def _kernel_transform() -> Tensor:
    return torch.from_numpy(np.kron(_at_points(3), _at_points(3))).float()


class _Tiling:
    """A linear map from N×C×H×W to 36×tiles×C, and its transpose."""

    def __init__(self, shape: tuple[int, ...], transform: np.ndarray, padding: int) -> None:
        from scipy import sparse

        self._shape = faces, height, width = shape
        down, across = (
            sparse.csr_array(_along_axis(size, transform, padding)) for size in (height, width)
        )
        matrix = sparse.kron(sparse.block_diag([down] * faces), across, format="csr")
        rows = np.arange(matrix.shape[0]).reshape(-1, SPAN, across.shape[0] // SPAN, SPAN)
        # Cutting tile by tile reads each pixel while it is in the cache. Products come by place.
        self._cut = _multiplier(matrix[rows.transpose(0, 2, 1, 3).ravel()])
        self._join = _multiplier(matrix[rows.transpose(1, 3, 0, 2).ravel()].T.tocsr())

    def cut(self, maps: Tensor) -> Tensor:
        rows = self._cut(maps.detach().permute(0, 2, 3, 1).contiguous().flatten(0, 2))
        return rows.unflatten(0, (-1, SPAN**2)).transpose(0, 1)

    def join(self, tiles: Tensor) -> Tensor:
        return self._join(tiles.flatten(0, 1)).unflatten(0, self._shape).permute(0, 3, 1, 2)


def _along_axis(size: int, transform: np.ndarray, padding: int) -> np.ndarray:
    count = -(-size // TILE)
    band = np.zeros((count, SPAN, TILE * count + 2 * padding), np.float32)
    for tile in range(count):
        band[tile, :, TILE * tile : TILE * tile + transform.shape[1]] = transform
    return band.reshape(count * SPAN, -1)[:, padding : padding + size]


def _multiplier(matrix: Any) -> Callable[[Tensor], Tensor]:
    """Three times as fast as torch's own sparse product."""
    return partial(
        functional.embedding_bag,
        torch.from_numpy(matrix.indices).int(),
        offsets=torch.from_numpy(matrix.indptr).int(),
        per_sample_weights=torch.from_numpy(matrix.data),
        mode="sum",
        include_last_offset=True,
    )


@lru_cache(32)
def _tilings(*shape: int) -> tuple[_Tiling, _Tiling]:
    """Those of the input and of the output, for this many faces of this height and width."""
    # Rounded, so that its zeros are exact and drop out of the sums.
    interpolation = np.linalg.inv(_at_points(SPAN)).T.round(12)
    return _Tiling(shape, interpolation, 1), _Tiling(shape, _at_points(TILE), 0)
