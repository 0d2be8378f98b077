from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from kinbench import About, Backbone, Batch, KinPairs, Method, Stage, TrainingInfo
from kinbench_baselines import papers
from kinbench_baselines.fine_tuning import (
    FROM_SCRATCH,
    QUICK,
    RANGES,
    TEMPERATURES,
    Contrastive,
    fine_tuner,
)
from kinbench_baselines.losses import nt_xent


class TeamCNU(Method):
    """Contrastive fine-tuning through a projection head; scores by cosine (RFIW 2021)."""

    about = About(**papers.TEAMCNU, licence="MIT", extra_data="none")

    class Config(Contrastive):
        pairs: PositiveInt = 25
        temperature: PositiveFloat = 0.08

    quick = QUICK | {"lr": 2.59e-5, "head_lr": 1.48e-4, "temperature": 0.123}
    quick_from_scratch = FROM_SCRATCH | {"temperature": 0.08}
    quick_trials = 8
    ranges = {**RANGES, "temperature": TEMPERATURES}

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        self.projection = nn.Sequential(
            nn.Linear(backbone.embedding_size, 256),
            nn.BatchNorm1d(256),
            nn.ReLU(),
            nn.Linear(256, 128),
        )

    @classmethod
    def needs_groups(cls, config: Config) -> bool:
        return config.same_group

    def loss(self, batch: Batch) -> Tensor:
        return nt_xent(self.projection(self.encode(batch.faces)), self.config.temperature)

    def stages(self) -> list[Stage]:
        return [
            Stage(
                sampler=KinPairs(self.config.pairs, self.config.same_group),
                optimizer=fine_tuner(self, self.projection),
                loss=self.loss,
                paper_steps=80 * 50,
                paper_validations=80,
                fixed_batch_norm=self.config.fixed_batch_norm,
            )
        ]
