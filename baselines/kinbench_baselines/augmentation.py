"""Augmentation of whole batches, on their device. Faces are RGB in 0–255, N×3×H×W.

Each change of colour is linear, so they are composed into one 3×3 matrix for each face.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

_TABLES = {
    "luma": [0.299, 0.587, 0.114],
    "yiq": [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]],
    # The principal components of ImageNet's colours (Krizhevsky et al., 2012), one a column.
    "lighting": [
        [-0.5675 * 55.46, 0.7192 * 4.794, 0.4009 * 1.148],
        [-0.5808 * 55.46, -0.0045 * 4.794, -0.8140 * 1.148],
        [-0.5836 * 55.46, -0.6948 * 4.794, 0.4203 * 1.148],
    ],
}


@cache
def _table(name: str, device: torch.device) -> Tensor:
    values = torch.tensor(_TABLES[name.removeprefix("inverse ")])
    return (values.inverse() if name.startswith("inverse ") else values).to(device)


def augment(
    faces: Tensor,
    *,
    jitter: float,
    hue: float = 0.0,
    jitter_chance: float = 1.0,
    grey_chance: float = 0.0,
    lighting: float = 0.0,
    flip: bool = False,
) -> Tensor:
    """`jitter` scales brightness, contrast and saturation by 1 ± itself; `hue` is in turns."""
    device, count = faces.device, len(faces)

    def chance(probability: float) -> Tensor:
        return torch.rand(count, 1, 1, device=device) < probability

    with torch.autocast(device.type, enabled=False):
        pixels = faces.permute(0, 2, 3, 1).flatten(1, 2).float()
        spread = (2 * torch.rand(4, count, 1, 1, device=device) - 1) * chance(jitter_chance)
        brightness, contrast, saturation = 1 + jitter * spread[:3]
        saturation = saturation * ~chance(grey_chance)
        angle = 2 * math.pi * hue * spread[3]

        # In YIQ, saturation scales the two colour axes and hue turns them.
        in_yiq = torch.zeros(count, 3, 3, device=device)
        in_yiq[:, 0, 0] = 1
        turn = torch.cat([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=2)
        in_yiq[:, 1:, 1:] = saturation * turn.view(count, 2, 2)
        matrix = (
            brightness * contrast * (_table("inverse yiq", device) @ in_yiq @ _table("yiq", device))
        )

        mean_grey = pixels.mean(1, keepdim=True) @ _table("luma", device)[:, None]
        light = lighting * torch.randn(count, 1, 3, device=device) @ _table("lighting", device).T
        pixels = torch.baddbmm(brightness * (1 - contrast) * mean_grey + light, pixels, matrix.mT)
        changed = pixels.clamp_(0, 255).unflatten(1, faces.shape[2:]).permute(0, 3, 1, 2)
        return torch.where(chance(0.5)[..., None], changed.flip(3), changed) if flip else changed


def restyle(faces: Tensor) -> Tensor:
    """As another camera or an old print might show them: other colours, blur and grain."""
    recoloured = augment(faces, jitter=0.3, grey_chance=0.25, lighting=0.15)
    small = functional.avg_pool2d(recoloured, 4)
    blurred = functional.interpolate(small, faces.shape[2:], mode="bilinear")
    blur, grain = torch.rand(2, len(faces), 1, 1, 1, device=faces.device)
    noise = 4 * grain * torch.randn_like(recoloured[:, :1])
    return (recoloured.lerp(blurred, blur) + noise).clamp(0, 255)
