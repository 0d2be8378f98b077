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
        std: Sequence[float] = (127.5,),
        bgr: bool = False,
        resampling: str = "bilinear",
    ) -> None:
        super().__init__()
        self.size, self.bgr, self.resampling = size, bgr, resampling
        self.scale_by(mean, std)

    def scale_by(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean: Tensor
        self.std: Tensor
        for name, values in {"mean": mean, "std": std}.items():
            by_channel = torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)
            self.register_buffer(name, by_channel, persistent=False)

    def extra_repr(self) -> str:
        """Results record this, and the frozen layers' output is keyed by it."""
        mean, std = (
            " ".join(f"{value:g}" for value in each.flatten().tolist())
            for each in (self.mean, self.std)
        )
        order = "BGR" if self.bgr else "RGB"
        return f"{self.size}×{self.size} {order}, less {mean}, over {std}"

    def forward(self, faces: Tensor) -> Tensor:
        pixels = (faces.flip(1) if self.bgr else faces).to(self.mean.dtype)
        if pixels.shape[-1] != self.size:
            pixels = functional.interpolate(
                pixels, self.size, mode=self.resampling, antialias=pixels.shape[-1] > self.size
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
