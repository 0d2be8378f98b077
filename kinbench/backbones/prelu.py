"""PReLU with a backward pass that is quick on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class PReLU(nn.PReLU):
    """torch's own backward pass is not vectorised and would dominate a step."""

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)


def prelu(maps: Tensor, slopes: Tensor) -> Tensor:
    if maps.is_cpu and maps.requires_grad and not torch.compiler.is_compiling():
        return _VectorisedPReLU.apply(maps, slopes.to(maps.dtype))
    return functional.prelu(maps, slopes.to(maps.dtype))


class _VectorisedPReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, slopes: Tensor) -> Tensor:
        ctx.save_for_backward(maps, slopes)
        return functional.prelu(maps, slopes)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, slopes = ctx.saved_tensors
        per_channel = slopes.view(1, -1, *[1] * (maps.dim() - 2))
        for_slopes = maps.clamp(max=0).mul_(gradient).sum_to_size(per_channel.shape)
        where_positive = torch.ops.aten.threshold_backward(gradient, maps, 0)
        return where_positive.lerp_(gradient, per_channel), for_slopes.flatten()
