"""BatchNorm, PReLU, a convolution and a sum as one operation on a CPU, a few faces at a time.

Only its input is kept for the backward pass, which computes BatchNorm and PReLU again. No
temporary is as large as a batch of maps.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional, grad

from kinbench.backbones import memory, winograd
from kinbench.backbones.prelu import PReLU, prelu

ORDER = (nn.BatchNorm2d, PReLU, nn.Conv2d)
BYTES_PER_THREAD = 2**21
# Gives some rows of a batch of maps.
Rows = Callable[[slice], Tensor]


def rows_of(maps: Tensor) -> Rows:
    return maps.detach().__getitem__


class _Weights(NamedTuple):
    scale: Any
    shift: Any
    slopes: Any
    kernel: Any
    bias: Any


class Unit:
    """Some of the layers in `ORDER`, for one batch. Making it moves BatchNorm's running figures."""

    def __init__(self, layers: Sequence[nn.Module], maps: Tensor) -> None:
        self.norm, self.activation, self.conv = norm, activation, conv = _by_kind(layers)
        self.weights = _Weights(
            scale=norm and norm.weight,
            shift=norm and norm.bias,
            slopes=activation and activation.weight,
            kernel=conv and conv.weight,
            bias=conv and conv.bias,
        )
        self.by_winograd = bool(conv) and winograd.suits(conv, maps)
        self._faces, self._height, size = len(maps), maps.shape[2], _faces_at_once(conv, maps)
        self._slices = [slice(start, start + size) for start in range(0, len(maps), size)]
        # A convolution of the three colours costs about as much as a BatchNorm.
        self.is_cheap = not conv or conv.in_channels <= 3
        self.normalises_batch = bool(norm) and norm.training
        self.statistics = norm and (norm.running_mean, norm.running_var)
        if self.normalises_batch:
            norm.num_batches_tracked.add_(1)
            self.statistics = torch.batch_norm_update_stats(
                maps.detach(), norm.running_mean, norm.running_var, norm.momentum
            )
        self._autocast = torch.is_autocast_enabled("cpu")

    @staticmethod
    def repays(layers: Sequence[nn.Module], maps: Tensor, *, for_memory: bool) -> bool:
        norm, _, conv = _by_kind(layers)
        if norm and any(x is None for x in (norm.weight, norm.running_mean, norm.momentum)):
            return False
        if maps.dim() != 4 or (
            conv and (conv.padding_mode != "zeros" or isinstance(conv.padding, str))
        ):
            return False
        large = for_memory and _faces_at_once(conv, maps) < len(maps)
        return large or (bool(conv) and winograd.suits(conv, maps))

    def output(self, maps: Rows, plus: Rows | None = None) -> Rows:
        """The output for any rows, given the inputs for them."""
        convolve, bias = self.conv and self._convolution(), self.weights.bias

        @torch.no_grad()
        def for_rows(rows: slice) -> Tensor:
            with torch.autocast("cpu", enabled=self._autocast):
                part = self._before_conv(maps(rows), self.weights, self.statistics)
                part = convolve(part) if convolve else part
            part = part if bias is None else part.add_(bias[:, None, None])
            return part if plus is None else part.add_(plus(rows))

        return for_rows

    def joined(self, parts: Rows) -> Tensor:
        whole = torch.empty(0)
        for rows in self._slices:
            part = parts(rows)
            if not rows.start:
                shape = (self._faces, *part.shape[1:])
                whole = memory.empty(*shape, dtype=part.dtype, channels_last=True)
            whole[rows] = part
        return whole

    def gradients(self, maps: Rows, gradient: Tensor) -> tuple[Tensor, _Weights]:
        """For the maps and the weights."""
        convolve = self.conv and self._convolution()
        leaves = _Weights(*(x if x is None else x.detach().requires_grad_() for x in self.weights))

        def for_rows(rows: slice) -> Tensor:
            part, upstream = maps(rows).requires_grad_(), gradient[rows]
            with torch.enable_grad():
                inner = self._before_conv(part, leaves, self.statistics)
            inner.backward(convolve.backward(inner, upstream) if convolve else upstream)
            assert part.grad is not None
            return part.grad

        for_maps = self.joined(for_rows)
        found = _Weights(*(leaf if leaf is None else leaf.grad for leaf in leaves))
        if convolve:
            found = found._replace(kernel=convolve.weight_gradient())
        if leaves.bias is not None:
            found = found._replace(bias=gradient.sum((0, 2, 3), dtype=leaves.bias.dtype))
        if self.normalises_batch:
            self._add_what_passes_through_the_statistics(for_maps, maps, found)
        return for_maps, found

    def plainly(self, maps: Tensor, plus: Tensor | None = None) -> Tensor:
        """The output by torch's own operations, which can be differentiated twice."""
        with torch.autocast("cpu", enabled=self._autocast):
            statistics = None if self.normalises_batch else self.statistics
            inner = self._before_conv(maps, self.weights, statistics)
            output = self.conv(inner) if self.conv else inner
        return output if plus is None else output + plus

    def _before_conv(self, maps: Tensor, weights: _Weights, statistics: Any) -> Tensor:
        """Without `statistics`, BatchNorm takes those of these maps."""
        if self.norm:
            mean, variance = statistics or (None, None)
            maps = functional.batch_norm(
                maps, mean, variance, weights.scale, weights.shift, not statistics, 0, self.norm.eps
            )
        return prelu(maps, weights.slopes) if self.activation else maps

    def _convolution(self) -> winograd.Winograd | _Direct:
        if self.by_winograd:
            return winograd.Winograd(self.conv.weight, self._height)
        return _Direct(self.conv)

    def _add_what_passes_through_the_statistics(
        self, for_maps: Tensor, maps: Rows, found: _Weights
    ) -> None:
        """To dx they add −scale/(n·std) · (dshift + dscale · (x − mean)/std)."""
        mean, variance = self.statistics
        inverse = (variance + self.norm.eps).rsqrt()
        factor = -self.weights.scale * inverse / (for_maps.numel() // len(mean))
        slope = factor * found.scale * inverse
        offset = factor * found.shift - slope * mean
        for rows in self._slices:
            for_maps[rows] += offset[:, None, None].addcmul(maps(rows), slope[:, None, None])


class _Direct:
    """torch's own convolution, in the form of `Winograd`."""

    def __init__(self, conv: nn.Conv2d) -> None:
        self._weight = conv.weight
        self._settings: tuple[Any, ...] = conv.stride, conv.padding, conv.dilation, conv.groups
        self._gradient: Any = 0

    def __call__(self, maps: Tensor) -> Tensor:
        return functional.conv2d(maps, self._weight, None, *self._settings)

    def backward(self, maps: Tensor, gradient: Tensor) -> Tensor:
        weight, maps = self._weight.to(gradient.dtype), maps.to(gradient.dtype)
        for_weight = grad.conv2d_weight(maps, weight.shape, gradient, *self._settings)
        self._gradient += for_weight.to(self._weight.dtype)
        return grad.conv2d_input(maps.shape, weight, gradient, *self._settings)

    def weight_gradient(self) -> Tensor:
        return self._gradient


def _by_kind(layers: Sequence[nn.Module]) -> list[Any]:
    found = {type(layer): layer for layer in layers}
    return [found.get(kind) for kind in ORDER]


def _faces_at_once(conv: nn.Conv2d | None, maps: Tensor) -> int:
    widening = max(1, conv.out_channels / conv.in_channels) if conv else 1
    parts = widening * maps.nbytes / (BYTES_PER_THREAD * torch.get_num_threads())
    # A power of two cuts an encoding batch evenly, so a face's bits do not depend on its place.
    return math.ceil(len(maps) / 2 ** math.ceil(math.log2(max(parts, 1))))
