import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from kinbench import About, Backbone, Batch, Method, PersonPairs, Range, Stage, TrainingInfo
from kinbench_baselines import papers
from kinbench_baselines.augmentation import augment
from kinbench_baselines.fine_tuning import (
    FROM_SCRATCH,
    QUICK,
    RANGES,
    TEMPERATURES,
    Contrastive,
    fine_tuner,
)
from kinbench_baselines.losses import binary_loss, nt_xent

FUSION_RATES = Range(1e-4, 1e-2, log=True)


class SupConFusion(Method):
    """Contrastive fine-tuning, then a classifier on quadratically fused embeddings."""

    about = About(**papers.SUPCON_FUSION, licence="MIT", extra_data="none", cost=2)

    class Config(Contrastive):
        lr: PositiveFloat = 5e-5
        weight_decay: float = 1e-4
        pairs: PositiveInt = 32
        temperature: PositiveFloat = 0.07
        fusion_lr: PositiveFloat = 1e-4
        # The paper does not say. At equal lengths, (a − b)² sums to a function of the cosine.
        normalise: bool = False

    quick = QUICK | {"lr": 1.84e-5, "temperature": 0.154, "fusion_lr": 2.65e-3, "normalise": True}
    quick_from_scratch = FROM_SCRATCH | {"temperature": 0.07, "fusion_lr": 3e-3}
    quick_trials = 8
    ranges = {"lr": RANGES["lr"], "temperature": TEMPERATURES, "fusion_lr": FUSION_RATES}

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        size = backbone.embedding_size
        self.projection = nn.Sequential(nn.Linear(size, 512), nn.ReLU(), nn.Linear(512, 128))
        self.classifier = nn.Sequential(nn.Linear(2 * size, 256), nn.ReLU(), nn.Linear(256, 1))

    @classmethod
    def needs_groups(cls, config: Config) -> bool:
        return config.same_group

    def logits(self, a: Tensor, b: Tensor) -> Tensor:
        offset = 0
        if self.config.normalise:
            a, b = (functional.normalize(side) * side.shape[1] ** 0.5 for side in (a, b))
            # The mean of (a − b)² for strangers. The first layer's bias could learn it, but slowly.
            offset = 2
        return self.classifier(torch.cat([a**2 - b**2, (a - b) ** 2 - offset], dim=1)).squeeze(1)

    def score(self, first: Tensor, second: Tensor) -> Tensor:
        return self.logits(first, second).sigmoid()

    def contrastive_loss(self, batch: Batch) -> Tensor:
        faces = augment(
            batch.faces, jitter=0.8, hue=0.2, jitter_chance=0.8, grey_chance=0.2, flip=True
        )
        return nt_xent(self.projection(self.encode(faces)), self.config.temperature)

    def fusion_loss(self, batch: Batch) -> Tensor:
        return binary_loss(self.logits(*self.encode(batch.faces).chunk(2)), batch.kin)

    def fusion_stage(self, paper_steps: int) -> Stage:
        return Stage(
            sampler=PersonPairs(
                max(self.config.pairs // 2, 2), non_kin=True, same_group=self.config.same_group
            ),
            optimizer=torch.optim.Adam(
                self.classifier.parameters(), self.config.fusion_lr, fused=True
            ),
            loss=self.fusion_loss,
            paper_steps=paper_steps,
        )

    def stages(self) -> list[Stage]:
        contrastive = Stage(
            sampler=PersonPairs(self.config.pairs, same_group=self.config.same_group),
            optimizer=fine_tuner(self, self.projection),
            loss=self.contrastive_loss,
            paper_steps=1500,
            fixed_batch_norm=self.config.fixed_batch_norm,
        )
        return [contrastive, self.fusion_stage(1500)]


class SupConFusionFrozen(SupConFusion):
    """SupCon-fusion's classifier on a frozen backbone."""

    about = About(**papers.SUPCON_FUSION, licence="MIT", extra_data="none", cost=0.5)
    quick = {"fusion_lr": 1.38e-3, "normalise": True}
    quick_from_scratch = {"fusion_lr": 3e-3}
    ranges = {"fusion_lr": FUSION_RATES}

    def stages(self) -> list[Stage]:
        # With the backbone frozen, the first stage would train only a head that is thrown away.
        return [self.fusion_stage(1250)]
