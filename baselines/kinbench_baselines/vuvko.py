import math

from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from kinbench import About, Backbone, Batch, Method, SingleFaces, Stage, TrainingInfo
from kinbench_baselines import papers
from kinbench_baselines.augmentation import augment
from kinbench_baselines.fine_tuning import FROM_SCRATCH, QUICK, RANGES, FineTuning, fine_tuner

WARM_UP_STEPS, COOL_DOWN_STEPS = 200, 400
DECAY, DECAY_EPOCHS = 0.75, (8, 14, 25, 35, 40)


class Vuvko(Method):
    """Fine-tunes by classifying families; scores by cosine (RFIW 2020)."""

    about = About(**papers.VUVKO, licence="MIT", extra_data="none", cost=1.8)

    class Config(FineTuning):
        faces: PositiveInt = 48
        epochs: PositiveInt = 20
        normalise: bool = True
        weight_decay: float = 1e-4

    quick = QUICK | {"lr": 1e-5, "head_lr": 1e-3}
    quick_from_scratch = FROM_SCRATCH
    quick_trials = 8
    ranges = {**RANGES, "normalise": [True, False]}
    selections, quick_selections = ("last",), ("auc",)

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        self.classifier = nn.Linear(backbone.embedding_size, training.families)
        self.paper_steps = config.epochs * math.ceil(training.faces / config.faces)

    def loss(self, batch: Batch) -> Tensor:
        embedding = self.encode(augment(batch.faces, jitter=0.15, lighting=0.15))
        if self.config.normalise:
            embedding = 32 * functional.normalize(embedding)
        return functional.cross_entropy(self.classifier(embedding), batch.family)

    def schedule(self, done: float) -> float:
        """The paper's schedule, squeezed or stretched to the budget's length."""
        step = done * self.paper_steps
        decays = sum(done * self.config.epochs >= epoch for epoch in DECAY_EPOCHS)
        return DECAY**decays * min(
            1, step / WARM_UP_STEPS, (self.paper_steps - step) / COOL_DOWN_STEPS
        )

    def stages(self) -> list[Stage]:
        return [
            Stage(
                sampler=SingleFaces(self.config.faces),
                optimizer=fine_tuner(self, self.classifier),
                loss=self.loss,
                paper_steps=self.paper_steps,
                schedule=self.schedule,
                clip_value=1.0,
                fixed_batch_norm=self.config.fixed_batch_norm,
            )
        ]
