import math
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt, create_model
from torch import Tensor, nn
from torch.nn import functional

from kinbench import About, Backbone, Batch, KinPairs, Method, Stage, TrainingInfo
from kinbench_baselines import papers
from kinbench_baselines.attention import CBAM, ChannelCrossAttention
from kinbench_baselines.fine_tuning import (
    FROM_SCRATCH,
    QUICK,
    RANGES,
    TEMPERATURES,
    Contrastive,
    fine_tuner,
)
from kinbench_baselines.losses import identity_bias, nt_xent, reverse_gradient

RaceHead = Literal["none", "plain", "reversed"]


class KFCConfig(Contrastive):
    race_head: RaceHead
    debias: bool
    pairs: PositiveInt = 25
    temperature: PositiveFloat = 0.08
    weight_decay: float = 1e-4
    race_weight: PositiveFloat = 1.0
    # How many of the backbone's last blocks get an attention gate.
    gated_blocks: PositiveInt = 3
    neutral_gates: bool = False
    # The widths of the contrastive head's two layers; the debias layer has the second.
    hidden_size: PositiveInt = 1024
    output_size: PositiveInt = 512


class KFC(Method):
    """Cross-attention, a race head and a debias term shape training; scoring is by cosine alone."""

    about = About(**papers.KFC, licence="MIT", extra_data="none", cost=2.5)
    quick = QUICK | {"lr": 1e-5, "gated_blocks": 2, "neutral_gates": True}
    quick_from_scratch = FROM_SCRATCH | {
        "head_lr": 1e-3,
        "gated_blocks": 3,
        "hidden_size": 128,
        "output_size": 64,
    }
    # The variants share the search that was made for Multitask.
    quick_trials = 8
    ranges = {**RANGES, "temperature": TEMPERATURES}
    selections = ("auc", "std")

    def __init__(self, backbone: Backbone, config: KFCConfig, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        for block in backbone.last_blocks(config.gated_blocks):
            block.branch.append(CBAM(block.channels, neutral=config.neutral_gates))
        size = backbone.embedding_size
        fused = size + math.prod(backbone.map_shape)
        self.attention = ChannelCrossAttention(backbone.map_shape[0])
        self.projection = nn.Sequential(
            *(nn.Linear(fused, config.hidden_size), nn.ReLU()),
            *(nn.Linear(config.hidden_size, config.output_size), nn.ReLU()),
        )
        if config.debias:
            self.debias = nn.Linear(fused, config.output_size)
        if config.race_head != "none":
            self.race = nn.Sequential(
                nn.Linear(size, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, training.groups)
            )

    @classmethod
    def needs_groups(cls, config: KFCConfig) -> bool:
        return config.race_head != "none" or config.same_group

    def loss(self, batch: Batch) -> Tensor:
        embedding, maps = self.backbone(batch.faces)
        fused = torch.cat([embedding, self.attention(maps).flatten(1)], dim=1)
        bias = identity_bias(self.debias(fused)) if self.config.debias else None
        loss = nt_xent(self.projection(fused), self.config.temperature, bias)
        if self.config.race_head == "none":
            return loss
        seen = reverse_gradient(embedding) if self.config.race_head == "reversed" else embedding
        # The sum of the two sides' means, as in the released code. Unlabelled faces add nothing.
        race_loss = (
            2 * functional.cross_entropy(self.race(seen), batch.group, reduction="none").mean()
        )
        return loss + self.config.race_weight * race_loss

    def stages(self) -> list[Stage]:
        gates = [block.branch[-1] for block in self.backbone.last_blocks(self.config.gated_blocks)]
        heads = [module for module in self.children() if module is not self.backbone]
        return [
            Stage(
                sampler=KinPairs(self.config.pairs, self.config.same_group),
                optimizer=fine_tuner(self, *gates, *heads),
                loss=self.loss,
                paper_steps=100 * 600,
                paper_validations=100,
                fixed_batch_norm=self.config.fixed_batch_norm,
            )
        ]


# At full weight the reversed gradient outruns the race head, and a short run never recovers.
_GENTLE_REVERSAL = KFC.quick | {"race_weight": 0.1}


def _variant(race_head: RaceHead, *, debias: bool) -> type[KFCConfig]:
    return create_model(
        "Config", __base__=KFCConfig, race_head=(RaceHead, race_head), debias=(bool, debias)
    )


class Attention(KFC):
    """KFC with attention alone."""

    Config = _variant("none", debias=False)


class AttentionMultitask(KFC):
    """KFC with attention and a race head."""

    Config = _variant("plain", debias=False)


class Multitask(KFC):
    """KFC's most accurate model: attention, a race head and the debias term."""

    Config = _variant("plain", debias=True)


class Reversal(KFC):
    """KFC with attention and a race head behind gradient reversal."""

    Config = _variant("reversed", debias=False)
    quick = _GENTLE_REVERSAL


class Debias(KFC):
    """KFC with attention and the debias term."""

    Config = _variant("none", debias=True)


class Adversarial(KFC):
    """KFC's model of lowest per-race std: attention, gradient reversal and the debias term."""

    Config = _variant("reversed", debias=True)
    quick = _GENTLE_REVERSAL
