"""The baselines' losses. Each runs in float32 or better, whatever the autocast."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def full_precision(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Dividing by a temperature of 0.08 would magnify the rounding of bfloat16."""

    @wraps(loss)
    def precise(first: Tensor, *rest: Any, **options: Any) -> Tensor:
        with torch.autocast(first.device.type, enabled=False):
            return loss(first.to(torch.promote_types(first.dtype, torch.float32)), *rest, **options)

    return precise


@full_precision
def nt_xent(vectors: Tensor, temperature: float | Tensor, bias: Tensor | None = None) -> Tensor:
    """NT-Xent over 2N vectors, of which i and i+N are kin.

    `temperature` may have a value for each anchor. `bias` lowers each anchor's positive cosine.
    """
    unit = functional.normalize(vectors)
    anchors = torch.arange(len(unit), device=unit.device)
    positives = anchors.roll(len(unit) // 2)
    cosines = unit @ unit.T
    if bias is not None:
        cosines = cosines - bias[:, None] * (anchors == positives[:, None])
    logits = cosines / (temperature[:, None] if isinstance(temperature, Tensor) else temperature)
    return functional.cross_entropy(
        logits.masked_fill(anchors == anchors[:, None], -torch.inf), positives
    )


@full_precision
def identity_bias(debiased: Tensor) -> Tensor:
    """KFC's bias: the mean over j of cos²(u_i, m_ij) − cos²(u_j, m_ij), with m_ij their midpoint.

    The debias layer is affine, so it maps a midpoint to the midpoint, and the Gram matrix gives
    every cosine without the (2N)² midpoints being formed.
    """
    gram = debiased @ debiased.T
    squared = gram.diagonal()[:, None]
    cos_squared = (squared + gram) ** 2 / (squared * (squared + squared.T + 2 * gram)).clamp(
        min=1e-16
    )
    return (cos_squared - cos_squared.T).mean(1)


@full_precision
def binary_loss(logits: Tensor, kin: Tensor, *, focal: bool = False) -> Tensor:
    """Cross-entropy, or the focal loss with alpha 0.25 and gamma 2."""
    entropy = functional.binary_cross_entropy_with_logits(
        logits, kin.to(logits.dtype), reduction="none"
    )
    if focal:
        entropy = torch.where(kin, 0.25, 0.75) * (1 - (-entropy).exp()) ** 2 * entropy
    return entropy.mean()


def reverse_gradient(values: Tensor) -> Tensor:
    """The same values, with the gradient's sign flipped."""
    return 2 * values.detach() - values
