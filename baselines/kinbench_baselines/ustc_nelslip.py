from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from kinbench import About, Backbone, Batch, Method, PersonPairs, Stage, TrainingInfo
from kinbench_baselines import papers
from kinbench_baselines.fine_tuning import FROM_SCRATCH, QUICK, RANGES, FineTuning, fine_tuner
from kinbench_baselines.losses import binary_loss


class UstcNelslip(Method):
    """A siamese network whose fused embeddings are classified as kin or not (RFIW 2020)."""

    about = About(**papers.USTC_NELSLIP, licence="MIT", extra_data="none", cost=1.2)

    class Config(FineTuning):
        optimizer: Literal["sgd", "adam"] = "adam"
        lr: PositiveFloat = 1e-5
        kin_pairs: PositiveInt = 8
        loss: Literal["bce", "focal"] = "bce"
        # The paper averages five models, each of which holds out other families.
        ensemble: PositiveInt = 1

    quick = QUICK | {"lr": 2.59e-5, "head_lr": 1.48e-4}
    quick_from_scratch = FROM_SCRATCH
    quick_trials = 8
    ranges = {**RANGES, "loss": ["bce", "focal"]}
    selections, quick_selections = ("accuracy",), ("auc",)

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        self.classifier = nn.Sequential(
            nn.Linear(3 * backbone.embedding_size, 128),
            nn.ReLU(),
            nn.Dropout(0.02),
            nn.Linear(128, 1),
        )

    @classmethod
    def ensemble_size(cls, config: Config) -> int:
        return config.ensemble

    def logits(self, a: Tensor, b: Tensor) -> Tensor:
        return self.classifier(torch.cat([(a - b) ** 2, a**2 - b**2, a * b], dim=1)).squeeze(1)

    def score(self, first: Tensor, second: Tensor) -> Tensor:
        return self.logits(first, second).sigmoid()

    def loss(self, batch: Batch) -> Tensor:
        logits = self.logits(*self.encode(batch.faces).chunk(2))
        return binary_loss(logits, batch.kin, focal=self.config.loss == "focal")

    def stages(self) -> list[Stage]:
        return [
            Stage(
                sampler=PersonPairs(self.config.kin_pairs, non_kin=True),
                optimizer=fine_tuner(self, self.classifier),
                loss=self.loss,
                paper_steps=66 * 300,
                paper_validations=66,
                plateau=(30, 0.3),
                fixed_batch_norm=self.config.fixed_batch_norm,
            )
        ]
