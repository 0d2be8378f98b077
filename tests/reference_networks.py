"""Plain forward passes over each file layout's own keys, making up weights as they go."""

from itertools import product

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional as F

from kinbench.template import TEMPLATE


class Weights(dict):
    def __init__(self, eps=1e-5, kit=False):
        self.eps, self.kit = eps, kit

    def new(self, name, field, tensor):
        fields = (
            {"weight": "weights", "running_mean": "mean", "running_var": "var"} if self.kit else {}
        )
        self[f"{name}.{fields.get(field, field)}"] = tensor
        return tensor

    def conv(self, name, x, outputs, kernel, stride=1, bias=False):
        weight = torch.randn(outputs, x.shape[1], kernel, kernel) / (kernel * x.shape[1] ** 0.5)
        offset = self.new(name, "bias", torch.randn(outputs)) if bias else None
        return F.conv2d(x, self.new(name, "weight", weight), offset, stride, kernel // 2)

    def norm(self, name, x, scale=True, bias=True):
        size = x.shape[1]
        mean = self.new(name, "running_mean", 0.1 * torch.randn(size))
        variance = self.new(name, "running_var", 1 + torch.rand(size))
        weight = (
            self.new(name, "scale" if self.kit else "weight", 0.5 + torch.rand(size))
            if scale
            else None
        )
        offset = self.new(name, "bias", 0.1 * torch.randn(size)) if bias else None
        return F.batch_norm(x, mean, variance, weight, offset, eps=self.eps)

    def prelu(self, name, x):
        return F.prelu(x, self.new(name, "weight", torch.rand(x.shape[1]) / 2))

    def linear(self, name, x):
        weight = self.new(name, "weight", torch.randn(512, x[0].numel()) / 150)
        return F.linear(x.flatten(1), weight, self.new(name, "bias", torch.randn(512)))

    def branch(self, names, x, width, stride):
        bn1, conv1, bn2, prelu, conv2, bn3 = names
        x = self.prelu(prelu, self.norm(bn2, self.conv(conv1, self.norm(bn1, x), width, 3)))
        return self.norm(bn3, self.conv(conv2, x, width, 3, stride))


def units(blocks):
    for stage, count in enumerate(blocks):
        for unit in range(count):
            yield stage + 1, unit, 64 * 2**stage, 1 if unit else 2


def arcface(rgb, blocks=(2, 2, 2, 2)):
    w = Weights()
    x = w.prelu("prelu", w.norm("bn1", w.conv("conv1", (rgb - 127.5) / 127.5, 64, 3)))
    for stage, unit, width, stride in units(blocks):
        at = f"layer{stage}.{unit}."
        branch = w.branch(
            [at + name for name in ("bn1", "conv1", "bn2", "prelu", "conv2", "bn3")],
            x,
            width,
            stride,
        )
        x = branch + (
            x if unit else w.norm(at + "downsample.1", w.conv(at + "downsample.0", x, width, 1, 2))
        )
    return w, w.norm("features", w.linear("fc", w.norm("bn2", x))), x


def adaface(pixels):
    w = Weights()
    x = w.prelu(
        "input_layer.2", w.norm("input_layer.1", w.conv("input_layer.0", pixels / 127.5 - 1, 64, 3))
    )
    for number, (_, _, width, stride) in enumerate(units((2, 2, 2, 2))):
        at = f"body.{number}."
        shortcut = x[..., ::stride, ::stride]
        if width != x.shape[1]:
            shortcut = w.norm(
                at + "shortcut_layer.1", w.conv(at + "shortcut_layer.0", x, width, 1, 2)
            )
        x = w.branch([f"{at}res_layer.{layer}" for layer in range(6)], x, width, stride) + shortcut
    return (
        w,
        w.norm(
            "output_layer.4", w.linear("output_layer.3", w.norm("output_layer.0", x)), False, False
        ),
        x,
    )


def kit(rgb):
    w = Weights(eps=2e-5, kit=True)
    w.update(
        {
            "minusscalar0_second.value": torch.tensor([127.5]),
            "mulscalar0_second.value": torch.tensor([1 / 128]),
        }
    )
    x = w.prelu("relu0", w.norm("bn0", w.conv("conv0", (rgb - 127.5) / 128, 64, 3)))
    for stage, unit, width, stride in units((2, 2, 2, 2)):
        at = f"stage{stage}_unit{unit + 1}_"
        branch = w.branch(
            [at + name for name in ("bn1", "conv1", "bn2", "relu1", "conv2", "bn3")],
            x,
            width,
            stride,
        )
        x = branch + (x if unit else w.norm(at + "sc", w.conv(at + "conv1sc", x, width, 1, 2)))
    return w, w.norm("fc1", w.linear("pre_fc1", w.norm("bn1", x)), scale=False), x


def vggface2(rgb, squeeze_excite):
    w = Weights()
    x = F.interpolate(rgb.flip(1), 224, mode="bilinear") - torch.tensor(
        [91.4953, 103.8827, 131.0912]
    ).view(3, 1, 1)
    x = F.max_pool2d(w.norm("bn1", w.conv("conv1", x, 64, 7, 2)).relu(), 3, 2, ceil_mode=True)
    for stage, unit, width, stride in units((3, 4, 6, 3)):
        at, stride = f"layer{stage}.{unit}.", stride if stage > 1 else 1
        y = w.norm(at + "bn1", w.conv(at + "conv1", x, width, 1, stride)).relu()
        y = w.norm(at + "bn2", w.conv(at + "conv2", y, width, 3)).relu()
        y = w.norm(at + "bn3", w.conv(at + "conv3", y, 4 * width, 1))
        if squeeze_excite:
            squeezed = w.conv(
                at + "conv4", y.mean((2, 3), keepdim=True), width // 4, 1, bias=True
            ).relu()
            y = y * w.conv(at + "conv5", squeezed, 4 * width, 1, bias=True).sigmoid()
        x = (
            y
            + (
                x
                if unit
                else w.norm(
                    at + "downsample.1", w.conv(at + "downsample.0", x, 4 * width, 1, stride)
                )
            )
        ).relu()
    w["fc.weight"] = torch.zeros(10, 2048)
    return w, x.mean((2, 3)), x


def face_vit(rgb, keypoints):
    """CVLface's small ViT, with a narrower hidden layer."""
    w = Weights(eps=2e-5)

    def dense(name, x, outputs, bias=True):
        weight = w.new(name, "weight", torch.randn(outputs, x.shape[-1]) / x.shape[-1] ** 0.5)
        return F.linear(x, weight, w.new(name, "bias", torch.randn(outputs)) if bias else None)

    def layer_norm(name, x):
        return F.layer_norm(
            x, [512], *(w.new(name, n, torch.rand(512)) for n in ("weight", "bias"))
        )

    patches = w.new("patch_embed.proj", "weight", torch.randn(512, 3, 8, 8) / 14)
    x = F.conv2d(rgb / 127.5 - 1, patches, w.new("patch_embed.proj", "bias", torch.randn(512)), 8)
    w.update(pos_embed=torch.randn(1, 196, 512), mask_token=torch.zeros(1, 1, 512))
    x, biases = x.flatten(2).mT + w["pos_embed"], torch.zeros(12, 8, 196, 196)
    if keypoints:
        cells = list(product(range(14), repeat=2))
        centres = torch.tensor([[(column + 0.5) / 14, (row + 0.5) / 14] for row, column in cells])
        offsets = (centres[:, None] - torch.tensor(TEMPLATE) / 112).flatten(1)
        table = dense("keypoint_linear", offsets, 12 * 8 * 49).view(196, 12, 8, 7, 7)
        # Distances of 0, 1, 2 or 3, and more.
        bucket = {n: 3 + np.sign(n) * (0, 1, 2, 2, 3)[min(abs(n), 4)] for n in range(-13, 14)}
        for query, (row, column) in enumerate(cells):
            rows, columns = zip(
                *((bucket[row - r], bucket[column - c]) for r, c in cells), strict=True
            )
            biases[:, :, query] = table[query][:, :, list(rows), list(columns)]
    for number, bias in enumerate(biases):
        at = f"blocks.{number}."
        qkv = dense(at + "attn.qkv", layer_norm(at + "norm1", x), 3 * 512, bias=False)
        query, key, value = qkv.view(len(x), 196, 3, 8, 64).permute(2, 0, 3, 1, 4)
        attended = (query @ key.mT / 8 + bias).softmax(3) @ value
        x = x + dense(at + "attn.proj", attended.transpose(1, 2).flatten(2), 512)
        hidden = F.relu6(dense(at + "mlp.fc1", layer_norm(at + "norm2", x), 32))
        x = x + dense(at + "mlp.fc2", hidden, 512)
    x = layer_norm("norm", x)
    hidden = w.norm("feature.1", dense("feature.0", x.flatten(1), 512, bias=False))
    embedding = w.norm("feature.3", dense("feature.2", hidden, 512, bias=False))
    return w, embedding, x.mT.unflatten(2, (14, 14))


def write_onnx(path, last="BatchNormalization", seed=0):
    """The shapes of both of insightface's recognisers: depthwise, pre-norm and projected."""
    random, nodes, constants = np.random.RandomState(seed), [], []

    def node(op, inputs, *shapes, **attributes):
        for shape in shapes:
            values = (
                random.rand(*shape) + 0.5
                if len(shape) == 1
                else random.randn(*shape) / np.prod(shape[1:]) ** 0.5
            )
            constants.append(numpy_helper.from_array(values.astype("f"), f"c{len(constants)}"))
            inputs = [*inputs, constants[-1].name]
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], **attributes))
        return [nodes[-1].output[0]]

    x = node(
        "PRelu",
        node("Conv", ["input"], (16, 3, 3, 3), (16,), strides=[4, 4], pads=[1] * 4),
        (16, 1, 1),
    )
    branch = node(
        "Conv",
        node("BatchNormalization", x, *[(16,)] * 4),
        (16, 1, 3, 3),
        (16,),
        group=16,
        strides=[2, 2],
        pads=[1] * 4,
    )
    x = node(
        "Add",
        node("Conv", x, (16, 16, 1, 1), strides=[2, 2]) + node("Conv", branch, (16, 16, 1, 1)),
    )
    x = node("Add", x + node("Conv", node("Relu", x), (16, 8, 3, 3), group=2, pads=[1] * 4))
    x = node("Conv", node("PRelu", node("Conv", x, (32, 16, 1, 1)), (32, 1, 1)), (4, 32, 1, 1))
    x = node("Gemm", node("Flatten", x), (10, 4 * 14 * 14), (10,), transB=1)
    x = node(last, x, *[(10,)] * 4, epsilon=0.01)
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("input", ["N", 3, 112, 112]), (x[0], ["N", 10]))
    ]
    onnx.save(
        helper.make_model(
            helper.make_graph(nodes, "net", *ends, constants),
            opset_imports=[helper.make_opsetid("", 11)],
            ir_version=6,
        ),
        path,
    )
    return path
