"""Runs layers on a CPU as fused units.

Where a cheap unit made a map, the backward pass makes it again instead of keeping it.
"""

from collections.abc import Iterator
from itertools import chain, compress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from kinbench.backbones.unit import ORDER, Rows, Unit, rows_of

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
    return type(module) is kind and not any(
        getattr(module, f"_{hooks}") or getattr(nn.modules.module, f"_global_{hooks}")
        for hooks in ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")
    )


class _Recipe(NamedTuple):
    """How to make some maps again from tensors that are kept. Without a unit, they are kept."""

    unit: Unit | None = None
    sources: tuple[_Recipe, ...] = ()

    def units(self) -> int:
        return 1 + sum(source.units() for source in self.sources) if self.unit else 0

    def rows(self, kept: Iterator[Tensor]) -> Rows:
        if self.unit is None:
            return rows_of(next(kept))
        return self.unit.output(*(source.rows(kept) for source in self.sources))

    def plainly(self, kept: Iterator[Tensor]) -> Tensor:
        if self.unit is None:
            return next(kept)
        return self.unit.plainly(*(source.plainly(kept) for source in self.sources))


# For some maps: their version, since a change in place voids a recipe; the recipe; what it keeps.
_RECIPES = WeakTensorKeyDictionary()


def _recipe_of(maps: Tensor) -> tuple[_Recipe, list[Tensor]]:
    known = _RECIPES.get(maps)
    return known[1:] if known and known[0] == maps._version else (_Recipe(), [maps])


def _run(unit: Unit, maps: Tensor, plus: Tensor | None) -> Tensor:
    output = _Differentiated.apply(unit, maps, plus, *unit.weights)
    if unit.is_cheap and output.requires_grad:
        sources, kept = zip(*(_recipe_of(x) for x in (maps, plus) if x is not None), strict=True)
        if (recipe := _Recipe(unit, sources)).units() <= MAX_REMADE_UNITS:
            _RECIPES[output] = output._version, recipe, list(chain(*kept))
    return output


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, unit: Unit, maps: Tensor, plus: Tensor | None, *weights: Any) -> Tensor:
        ctx.unit, (ctx.recipe, kept) = unit, _recipe_of(maps)
        # With the weights, so that autograd notices if they change before the backward pass.
        ctx.save_for_backward(*kept, *weights)
        return unit.joined(unit.output(rows_of(maps), None if plus is None else rows_of(plus)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        unit, kept = ctx.unit, iter(ctx.saved_tensors)
        _, maps_learn, plus_learns, *weights_learn = ctx.needs_input_grad
        if torch.is_grad_enabled():
            # A gradient penalty differentiates this pass too.
            maps, needed = ctx.recipe.plainly(kept), [maps_learn, *weights_learn]
            wanted = list(compress([maps, *unit.weights], needed))
            found = list(
                torch.autograd.grad(unit.plainly(maps), wanted, gradient, create_graph=True)
            )
            for_maps, *for_weights = (found.pop(0) if need else None for need in needed)
        else:
            for_maps, for_weights = unit.gradients(ctx.recipe.rows(kept), gradient)
        return None, for_maps, gradient if plus_learns else None, *for_weights
