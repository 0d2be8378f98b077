"""The layers that every backbone is built from."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster on CPUs and CUDA. On MPS, only the default layout is well tried."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


class Pixels(nn.Module):
    """Turns RGB faces in 0–255 into what a network was trained on."""

    def __init__(
        self,
        size: int = 112,
        *,
        mean: Sequence[float] = (127.5,),
        std: float = 127.5,
        bgr: bool = False,
    ) -> None:
        super().__init__()
        self.size, self.std, self.bgr = size, std, bgr
        self.mean: Tensor
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent=False)

    def extra_repr(self) -> str:
        return f"{self.size}, mean={self.mean.flatten().tolist()}, std={self.std}, bgr={self.bgr}"

    def forward(self, faces: Tensor) -> Tensor:
        pixels = (faces.flip(1) if self.bgr else faces).to(self.mean.dtype)
        if pixels.shape[-1] != self.size:
            pixels = functional.interpolate(
                pixels, self.size, mode="bilinear", antialias=pixels.shape[-1] > self.size
            )
        return ((pixels - self.mean) / self.std).contiguous(
            memory_format=memory_format(faces.device)
        )


class Residual(nn.Module):
    def __init__(self, branch: Iterable[nn.Module], shortcut: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        self.shortcut = nn.Sequential(*shortcut)

    @property
    def channels(self) -> int:
        return [m for m in self.branch if isinstance(m, nn.Conv2d)][-1].out_channels

    def forward(self, maps: Tensor) -> Tensor:
        return self.branch(maps) + self.shortcut(maps)


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv2d(channels, channels // 16, 1),
            nn.ReLU(),
            nn.Conv2d(channels // 16, channels, 1),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps * self.gate(maps.mean((2, 3), keepdim=True)).sigmoid()


class DepthwiseConv(nn.Conv2d):
    """On a CPU its strided backward pass is many times slower than a full one, so that is used."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and input.requires_grad) or self.stride == (1, 1):
            return super().forward(input)
        full = functional.conv2d(
            input, self.weight, self.bias, 1, self.padding, self.dilation, self.groups
        )
        return functional.avg_pool2d(full, 1, self.stride)
