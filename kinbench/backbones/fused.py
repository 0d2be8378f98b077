"""Runs layers on a CPU as fused units.

Where a cheap unit made a map, the backward pass makes it again instead of keeping it.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.weak import WeakTensorKeyDictionary

from kinbench.backbones.unit import ORDER, Unit

# The most units that are run again for one map.
MAX_REMADE_UNITS = 3


def through(layers: nn.Sequential, maps: Tensor, plus: Tensor | None = None) -> Tensor:
    """`layers(maps) + plus`, to rounding."""
    if maps.is_cpu and not torch.compiler.is_compiling() and _untouched(layers, nn.Sequential):
        stretches = list(_stretches(layers))
        # With its BatchNorms folded away, a network keeps few maps and units only slow it.
        for_memory = torch.is_grad_enabled() and any(type(x) is nn.BatchNorm2d for x in layers)
        for stretch in stretches:
            if _place(stretch[0]) is None or not Unit.repays(stretch, maps, for_memory=for_memory):
                for layer in stretch:
                    maps = layer(maps)
            elif stretch is stretches[-1]:
                return _run(Unit(stretch, maps), maps, plus)
            else:
                maps = _run(Unit(stretch, maps), maps, None)
    else:
        maps = layers(maps)
    return maps if plus is None else maps + plus


def _stretches(layers: nn.Sequential) -> Iterator[list[nn.Module]]:
    """The longest stretches of layers that are in a unit's order. Any other layer is alone."""
    stretch: list[nn.Module] = []
    last = None
    for layer in layers:
        place = _place(layer)
        if stretch and (last is None or place is None or place <= last):
            yield stretch
            stretch = []
        stretch.append(layer)
        last = place
    if stretch:
        yield stretch


def _place(layer: nn.Module) -> int | None:
    return next((place for place, kind in enumerate(ORDER) if _untouched(layer, kind)), None)


def _untouched(module: nn.Module, kind: type) -> bool:
    """A module that a method has replaced or hooked must be called."""
    hooks = module._forward_pre_hooks, module._forward_hooks, module._backward_hooks
    return type(module) is kind and not any(hooks)


class _Recipe(NamedTuple):
    make: Callable[[], Tensor]
    units: int
    # The recipe is void once the maps have been changed in place.
    version: int


_RECIPES = WeakTensorKeyDictionary()


def _run(unit: Unit, maps: Tensor, plus: Tensor | None) -> Tensor:
    with _kept_as_recipe(maps):
        output = unit(maps, plus)
    if unit.is_cheap and output.requires_grad:
        sources = [_recipe(each) for each in (maps, plus) if each is not None]
        units = 1 + sum(source.units for source in sources)
        if units <= MAX_REMADE_UNITS:
            _RECIPES[output] = _Recipe(
                lambda: unit.output(*(source.make() for source in sources)), units, output._version
            )
    return output


def _recipe(maps: Tensor) -> _Recipe:
    known = _RECIPES.get(maps)
    return known if known and known.version == maps._version else _Recipe(maps.detach, 0, 0)


def _kept_as_recipe(maps: Tensor) -> AbstractContextManager[object]:
    # The hooks live as long as the graph, so they hold neither the maps nor their sources.
    identity = id(maps)
    if not _recipe(maps).units:
        return nullcontext()
    return saved_tensors_hooks(
        lambda saved: _recipe(saved).make if id(saved) == identity else saved.detach,
        lambda make: make(),
    )
