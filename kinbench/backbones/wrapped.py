"""Makes a backbone of any network, without taking it apart."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, cast

import torch
from torch import Tensor, nn

from kinbench.backbones.backbone import Backbone, Features, last, levels
from kinbench.backbones.layers import Pixels
from kinbench.errors import KinbenchError, NotApplicable

_BLOCK_CLASS = re.compile(r"(Block|Layer|Bottleneck|Residual|MBConv)\w{0,2}$")


class Whole(nn.Module):
    """A network as one layer. A row of its output is the embedding and then the flattened map."""

    def __init__(self, network: nn.Module, blocks: Sequence[nn.Module]) -> None:
        super().__init__()
        # A plain list, so that the blocks' weights are not stored twice.
        self.network, self.blocks = network, list(blocks)
        self.map_shape: tuple[int, ...] = ()

    def forward(self, pixels: Tensor) -> Tensor:
        embedding, feature_map = features_in(self.network(pixels))
        self.map_shape = tuple(feature_map.shape[1:])
        return torch.cat([embedding, feature_map.flatten(1)], dim=1)


class Wrapped(Backbone):
    """`blocks` are the network's repeated units, in order. By default their class names tell."""

    def __init__(
        self, network: nn.Module, pixels: Pixels, blocks: Iterable[nn.Module] | None = None
    ) -> None:
        whole = Whole(network, list(_blocks_in(network) if blocks is None else blocks))
        outputs: dict[int, Tensor] = {}
        with _recording(dict(enumerate(whole.blocks)), outputs):
            super().__init__(pixels, [whole], [])
        sides = {block: as_map(output).shape[-1] for block, output in outputs.items()}
        # A ViT has one resolution, so each of its blocks is a level.
        one_resolution = len(set(sides.values())) == 1
        self._level_ends = list(reversed(sides)) if one_resolution else levels(sides)

    @property
    def _whole(self) -> Whole:
        return cast(Whole, self.trunk[1])

    @property
    def network(self) -> nn.Module:
        return self._whole.network

    def _features(self, feature_map: Tensor) -> Features:
        shape = self._whole.map_shape
        sizes = [feature_map.shape[1] - math.prod(shape), math.prod(shape)]
        embedding, flat = feature_map.float().split(sizes, dim=1)
        return Features(embedding, flat.reshape(len(flat), *shape))

    def with_inner_map(self, faces: Tensor, level: int) -> tuple[Tensor, Tensor]:
        if not self._level_ends and not level and self.map_shape:
            return self(faces)
        outputs: dict[int, Tensor] = {}
        with _recording({level: self._whole.blocks[self._end_of(level)]}, outputs):
            embedding = self._features(self._whole(self.pixels(faces))).embedding
        return embedding, as_map(outputs[level])

    def top_parameters(self, blocks: int | None) -> list[nn.Parameter]:
        parameters, own = list(self.network.parameters()), self._whole.blocks
        if blocks != 0 and not parameters:
            reason = getattr(self.network, "why_frozen", "it has no parameters")
            raise NotApplicable(
                f"This method needs gradients, and the backbone has none: {reason}."
            )
        if blocks is None:
            return parameters
        # What comes after the blocks, such as a last normalisation, is their top too.
        trained = {each for block in last(own, blocks) for each in block.parameters()}
        in_blocks = {each for block in own for each in block.parameters()}
        places = [place for place, each in enumerate(parameters) if each in in_blocks]
        start = places[-1] + 1 if places else len(parameters)
        return [each for each in parameters[:start] if each in trained] + parameters[start:]


def features_in(output: Any) -> Features:
    """A network may give vectors, a map or tokens, or a tuple or dictionary of several."""
    parts = output.values() if isinstance(output, Mapping) else output
    tensors = [output] if isinstance(output, Tensor) else [*filter(torch.is_tensor, parts)]
    tensors = [each for each in tensors if each.dim() > 1 and each[0].numel() > 1]
    vectors = [each.flatten(1) for each in tensors if each[0].squeeze().dim() == 1]
    # After the embedding, a map may be as small as 1×1.
    spatial = [
        each
        for place, each in enumerate(tensors)
        if each[0].squeeze().dim() > 1 or (place and each.dim() == 4)
    ]
    if not tensors:
        raise KinbenchError("A backbone must give a vector, a map or tokens for each face.")
    if not spatial:
        return Features(vectors[0], vectors[0].new_zeros(len(vectors[0]), 0, 0, 0))
    feature_map = as_map(spatial[0])
    if not vectors and spatial[0].dim() == 3 and spatial[0][0].numel() > feature_map[0].numel():
        vectors = [spatial[0][:, 0]]  # The class token.
    return Features(vectors[0] if vectors else feature_map.mean((2, 3)), feature_map)


def as_map(values: Tensor) -> Tensor:
    """N×C×H×W, from that, from N×H×W×C, or from tokens whose last ones are the patches."""
    if values.dim() == 3:
        side = math.isqrt(values.shape[1])
        return values[:, -side * side :].mT.unflatten(2, (side, side))
    return values.movedim(3, 1) if values.shape[1] == values.shape[2] != values.shape[3] else values


def _blocks_in(module: nn.Module) -> Iterator[nn.Module]:
    listed = isinstance(module, nn.Sequential | nn.ModuleList)
    for child in module.children():
        if listed and _BLOCK_CLASS.search(type(child).__name__):
            yield child
        else:
            yield from _blocks_in(child)


def _recording(blocks: Mapping[int, nn.Module], outputs: dict[int, Tensor]) -> ExitStack:
    """Within it, `outputs` gets each of these blocks' maps or tokens."""
    hooks = ExitStack()
    for number, block in blocks.items():

        def record(_: nn.Module, __: object, output: Any, number: int = number) -> None:
            values = output if isinstance(output, Tensor) else output[0]
            if values.dim() > 2:
                outputs[number] = values

        hooks.enter_context(block.register_forward_hook(record))
    return hooks
