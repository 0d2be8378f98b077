"""The networks that weight files are loaded into."""

from collections.abc import Sequence

from torch import nn

from kinbench.backbones.backbone import Backbone
from kinbench.backbones.layers import Pixels, Residual, SqueezeExcite

IRESNET_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}
RESNET50_BLOCKS = (3, 4, 6, 3)
VGGFACE2_MEAN_BGR = (91.4953, 103.8827, 131.0912)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


def iresnet(
    blocks: Sequence[int],
    pixels: Pixels,
    *,
    widths: Sequence[int] = (64, 128, 256, 512),
    embedding_size: int = 512,
    eps: float = 1e-5,
    dropout: float = 0.0,
    plain_first_shortcut: bool = False,
    stem_stride: int = 1,
) -> Backbone:
    def norm(channels: int) -> nn.Module:
        return nn.BatchNorm2d(channels, eps)

    inputs = widths[0]
    trunk: list[nn.Module] = [_conv(3, inputs, 3, stem_stride), norm(inputs), nn.PReLU(inputs)]
    for width, count in zip(widths, blocks, strict=True):
        for stride in [2] + [1] * (count - 1):
            shortcut: list[nn.Module] = []
            if stride > 1 and plain_first_shortcut and inputs == width:
                shortcut = [nn.MaxPool2d(1, stride)]
            elif stride > 1:
                shortcut = [_conv(inputs, width, 1, stride), norm(width)]
            first_half = [norm(inputs), _conv(inputs, width, 3), norm(width), nn.PReLU(width)]
            trunk.append(
                Residual([*first_half, _conv(width, width, 3, stride), norm(width)], shortcut)
            )
            inputs = width
    side = pixels.size // stem_stride // 2 ** len(blocks)
    head = [
        norm(inputs),
        nn.Dropout(dropout),
        nn.Flatten(),
        nn.Linear(inputs * side**2, embedding_size),
        nn.BatchNorm1d(embedding_size, eps),
    ]
    return Backbone(pixels, trunk, head)


def tiny() -> Backbone:
    """A three-block IResNet for 32×32 faces."""
    return iresnet((1, 2), Pixels(32), widths=(16, 32), embedding_size=64, stem_stride=2)


def vggface2(*, squeeze_excite: bool) -> Backbone:
    """Caffe's ResNet50, not torchvision's: it strides in the first 1×1 and pools unpadded."""
    trunk = [_conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)]
    inputs = 64
    for stage, count in enumerate(RESNET50_BLOCKS):
        width = 64 * 2**stage
        for block in range(count):
            stride = 2 if stage and not block else 1
            branch = [
                *(_conv(inputs, width, 1, stride), nn.BatchNorm2d(width), nn.ReLU()),
                *(_conv(width, width, 3), nn.BatchNorm2d(width), nn.ReLU()),
                *(_conv(width, 4 * width, 1), nn.BatchNorm2d(4 * width)),
                *([SqueezeExcite(4 * width)] if squeeze_excite else []),
            ]
            shortcut = (
                [] if block else [_conv(inputs, 4 * width, 1, stride), nn.BatchNorm2d(4 * width)]
            )
            trunk += [Residual(branch, shortcut), nn.ReLU()]
            inputs = 4 * width
    pixels = Pixels(224, mean=VGGFACE2_MEAN_BGR, std=[1], bgr=True)
    return Backbone(pixels, trunk, [nn.AdaptiveAvgPool2d(1), nn.Flatten()])
