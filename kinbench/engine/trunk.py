"""Other ways to compute a backbone's trunk. The method and its weights see no difference."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from kinbench.backbones.backbone import Backbone
from kinbench.backbones.layers import Residual
from kinbench.backbones.wrapped import Whole
from kinbench.errors import KinbenchError
from kinbench.method import Method
from kinbench.progress import say

type Layers = Callable[[Tensor], Tensor]
# Given `start` and `stop`, returns a function that computes `trunk[start:stop]`.
type Stretch = Callable[[int, int], Layers]


def trunk_layers(method: Method) -> list[nn.Module]:
    """Empty for a method that has put a network of its own in place of the backbone."""
    return list(method.backbone.trunk) if isinstance(method.backbone, Backbone) else []


class _FasterTrunk(nn.Sequential):
    """Holds the same layers, but calling it or a slice of it calls `stretch` instead."""

    def __init__(self, trunk: nn.Sequential, stretch: Stretch) -> None:
        super().__init__(*trunk)
        self.stretch = stretch

    def forward(self, input: Tensor) -> Tensor:
        return self[:](input)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.stretch(*index.indices(len(self))[:2])
        return super().__getitem__(index)


@contextmanager
def faster_trunk(method: Method, stretch: Stretch) -> Iterator[None]:
    if not trunk_layers(method):
        yield
        return
    backbone, trunk = method.backbone, method.backbone.trunk
    backbone.trunk = _FasterTrunk(trunk, stretch)
    try:
        yield
    finally:
        backbone.trunk = trunk


class Compiled:
    """torch.compile, which needs a C++ compiler, and on a GPU also Triton."""

    def __init__(self, layers: Layers, device: torch.device, *, required: bool) -> None:
        self._eager, self._required = layers, required
        mode = "reduce-overhead" if device.type == "cuda" else None
        self._layers = torch.compile(layers, mode=mode, dynamic=False)

    def __call__(self, maps: Tensor) -> Tensor:
        try:
            return self._layers(maps)
        except torch._dynamo.exc.ShortenTraceback as error:
            cause = f"torch.compile failed ({str(error).strip().splitlines()[0]})."
            if self._required:
                raise KinbenchError(
                    f"{cause} Install a compiler, or leave out --compile."
                ) from error
            say(f"{cause} Training goes on without it.")
            self._layers = self._eager
            return self._eager(maps)


class Recomputed(nn.Module):
    """Keeps only a block's input, and computes the block again for the backward pass."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        if isinstance(self.layer, Residual):
            return _checkpointed(self.layer, self.layer, maps)
        if not isinstance(self.layer, Whole):
            return self.layer(maps)
        with ExitStack() as patches:
            for block in self.layer.blocks:
                recomputed = partial(_checkpointed, block, block.forward)
                patches.enter_context(patch.object(block, "forward", recomputed))
            return self.layer(maps)


def _checkpointed(block: nn.Module, compute: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
    if not torch.compiler.is_compiling():
        named["context_fn"] = lambda: (nullcontext(), _statistics_kept(block))
    return checkpoint(compute, *inputs, use_reentrant=False, **named)


@contextmanager
def _statistics_kept(block: nn.Module) -> Iterator[None]:
    """The second pass updates copies of BatchNorm's statistics, so that a batch counts once."""
    norms = [each for each in block.modules() if isinstance(each, _BatchNorm)]
    kept = [(norm, *named) for norm in norms for named in norm.named_buffers()]
    for norm, name, buffer in kept:
        setattr(norm, name, buffer.clone())
    try:
        yield
    finally:
        for norm, name, buffer in kept:
            setattr(norm, name, buffer)
