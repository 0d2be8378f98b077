"""Rebuilds a recogniser's ONNX graph, a chain of layers and residual blocks, as torch modules."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from kinbench.backbones.backbone import Backbone
from kinbench.backbones.layers import DepthwiseConv, Pixels, Residual


def import_onnx(path: Path) -> Backbone:
    """A ValueError says what in the graph stands in the way."""
    try:
        return _Importer(onnx.load(path, load_external_data=False).graph).backbone()
    except (KeyError, IndexError, TypeError, RuntimeError) as error:
        raise ValueError(f"its graph is not a chain of residual blocks ({error})") from error


class _Importer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in graph.initializer):
            raise ValueError("its weights are in other files")
        self.constants = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in graph.initializer}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            if node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]
                continue
            for name in node.input:
                self.readers[name].append(node)
        inputs = [value for value in graph.input if value.name not in self.constants]
        if len(inputs) != 1 or len(graph.output) != 1:
            raise ValueError("it needs one input and one output")
        self.input = inputs[0]
        self.flat = False

    def backbone(self) -> Backbone:
        layers, tensor = [], self.input.name
        while readers := self.readers[tensor]:
            layer, tensor = self._block(readers) if len(readers) > 1 else self._step(readers[0])
            layers.append(layer)
        size = self.input.type.tensor_type.shape.dim[-1].dim_value or 112
        cut = _last_map(layers)
        return Backbone(Pixels(size), layers[:cut], layers[cut:])

    def _block(self, starts: list[onnx.NodeProto]) -> tuple[nn.Module, str]:
        arms = []
        for node in starts:
            layers = []
            while node.op_type != "Add":
                layer, tensor = self._step(node)
                layers.append(layer)
                if len(self.readers[tensor]) != 1:
                    raise ValueError(f"it branches at '{tensor}', inside a block")
                node = self.readers[tensor][0]
            arms.append((layers, node.output[0]))
        if len(arms) != 2 or arms[0][1] != arms[1][1]:
            raise ValueError("it has branches that are not residual blocks")
        shortcut, branch = sorted((layers for layers, _ in arms), key=len)
        return Residual(branch, shortcut), arms[0][1]

    def _step(self, node: onnx.NodeProto) -> tuple[nn.Module, str]:
        build = {
            "Conv": _conv,
            "PRelu": _prelu,
            "Gemm": _linear,
            "BatchNormalization": self._batch_norm,
            "Flatten": self._flatten,
            "Relu": lambda _: nn.ReLU(),
            "Identity": lambda _: nn.Identity(),
        }.get(node.op_type)
        if build is None:
            raise ValueError(f"the operator {node.op_type} is not supported")
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        return build(settings, *(self.constants[name] for name in node.input[1:])), node.output[0]  # type: ignore[operator]

    def _flatten(self, settings: dict[str, Any]) -> nn.Module:
        self.flat = True
        return nn.Flatten(settings.get("axis", 1))

    def _batch_norm(
        self, settings: dict[str, Any], weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
    ) -> nn.Module:
        norm = (nn.BatchNorm1d if self.flat else nn.BatchNorm2d)(
            len(weight), settings.get("epsilon", 1e-5)
        )
        return _holding(norm, weight=weight, bias=bias, running_mean=mean, running_var=variance)


def _conv(settings: dict[str, Any], weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    pads, groups = settings.get("pads", [0] * 4), settings.get("group", 1)
    if pads[:2] != pads[2:] or settings.get("auto_pad", b"NOTSET") != b"NOTSET":
        raise ValueError("a convolution pads unevenly")
    conv = (DepthwiseConv if weight.shape[1] == 1 else nn.Conv2d)(
        weight.shape[1] * groups,
        weight.shape[0],
        (weight.shape[2], weight.shape[3]),
        settings.get("strides", 1),
        pads[:2],
        settings.get("dilations", 1),
        groups,
        bias is not None,
    )
    return _holding(conv, weight=weight, bias=bias)


def _prelu(settings: dict[str, Any], slopes: Tensor) -> nn.Module:
    return _holding(nn.PReLU(slopes.numel()), weight=slopes.flatten())


def _linear(settings: dict[str, Any], weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    weight = (weight if settings.get("transB") else weight.T) * settings.get("alpha", 1)
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias is not None)
    return _holding(
        linear, weight=weight, bias=None if bias is None else bias * settings.get("beta", 1)
    )


def _holding(layer: nn.Module, **tensors: Tensor | None) -> nn.Module:
    for name, tensor in tensors.items():
        if tensor is not None:
            getattr(layer, name).data.copy_(tensor)
    return layer


def _last_map(layers: list[nn.Module]) -> int:
    """Where the head starts: after the last block and any convolution that widens its map."""
    blocks = [(place, layer) for place, layer in enumerate(layers) if isinstance(layer, Residual)]
    if not blocks:
        raise ValueError("it has no residual block")
    cut, channels = blocks[-1][0] + 1, blocks[-1][1].channels
    while isinstance(conv := layers[cut], nn.Conv2d) and conv.out_channels >= channels:
        cut, channels = cut + 1, conv.out_channels
        cut += isinstance(layers[cut], nn.PReLU | nn.ReLU)
    return cut
