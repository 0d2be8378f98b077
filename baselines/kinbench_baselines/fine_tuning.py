"""The optimiser settings that the baselines share."""

from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import nn

from kinbench import Config, Method, Range

# Twenty thousand faces are too few for the papers' SGD to move a whole network, and enough to
# spoil its BatchNorm statistics. So `quick` trains the last blocks with Adam and keeps those.
QUICK: dict[str, Any] = {"optimizer": "adam", "trained_blocks": 2, "fixed_batch_norm": True}
FROM_SCRATCH: dict[str, Any] = {
    "optimizer": "adam",
    "lr": 3e-3,
    "head_lr": 3e-3,
    "trained_blocks": None,
    "fixed_batch_norm": False,
}

# Every fine-tuned baseline searches these, and one setting of its own loss.
RANGES = {"lr": Range(1e-6, 3e-4, log=True), "head_lr": Range(3e-6, 3e-3, log=True)}
TEMPERATURES = Range(0.04, 0.4, log=True)


class FineTuning(Config):
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: PositiveFloat = 1e-4
    # For the layers that the method adds, where it differs from `lr`.
    head_lr: PositiveFloat | None = None
    momentum: NonNegativeFloat = 0.9
    weight_decay: NonNegativeFloat = 0.0
    # How many of the backbone's last residual blocks train; None trains all of it.
    trained_blocks: NonNegativeInt | None = None
    fixed_batch_norm: bool = False


class Contrastive(FineTuning):
    # The papers' negatives are mostly of two races, so their loss pays for telling races apart.
    negatives: Literal["any", "same-group"] = "any"

    @property
    def same_group(self) -> bool:
        return self.negatives == "same-group"


def fine_tuner(method: Method, *added: nn.Module) -> torch.optim.Optimizer:
    """An optimiser for the top of the method's backbone and for the layers that it adds."""
    config: FineTuning = method.config
    fresh = dict.fromkeys(parameter for module in added for parameter in module.parameters())
    pretrained = [
        each for each in method.backbone.top_parameters(config.trained_blocks) if each not in fresh
    ]
    groups: list[dict[str, Any]] = [
        {"params": pretrained, "lr": config.lr},
        {"params": list(fresh), "lr": config.head_lr or config.lr},
    ]
    if config.optimizer == "adam":
        return torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
    return torch.optim.SGD(
        groups, momentum=config.momentum, weight_decay=config.weight_decay, fused=True
    )
