import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from kinbench import About, Backbone, Batch, KinPairs, Method, Range, Stage, TrainingInfo
from kinbench_baselines import papers
from kinbench_baselines.attention import FaceComponentAttention, as_positions
from kinbench_baselines.fine_tuning import FROM_SCRATCH, QUICK, RANGES, Contrastive, fine_tuner
from kinbench_baselines.losses import nt_xent


class FaCoRNet(Method):
    """Cross-attention between the two faces, with a temperature that the attention guides."""

    about = About(**papers.FACORNET, licence="MIT", extra_data="none", cost=2.2)

    class Config(Contrastive):
        pairs: PositiveInt = 50
        # A pair's temperature is the sum of its squared attention weights over this.
        temperature_scale: PositiveFloat = 500

    quick = QUICK | {"lr": 2.59e-5, "head_lr": 1.48e-4, "temperature_scale": 94.8}
    quick_from_scratch = FROM_SCRATCH | {"temperature_scale": 20}
    quick_trials = 8
    ranges = {**RANGES, "temperature_scale": Range(10.0, 1000.0, log=True)}

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        self.attention = FaceComponentAttention(backbone.map_shape[0], backbone.embedding_size)

    @classmethod
    def needs_groups(cls, config: Config) -> bool:
        return config.same_group

    def encode(self, faces: Tensor) -> Tensor:
        return self._pack(*self.backbone(faces))

    def _pack(self, embedding: Tensor, maps: Tensor) -> Tensor:
        return torch.cat(
            [functional.normalize(embedding), as_positions(maps, unit=True).flatten(1)], dim=1
        )

    def embedding(self, encodings: Tensor) -> Tensor:
        return encodings[:, : self.backbone.embedding_size]

    def _attend(self, first: Tensor, second: Tensor) -> list[Tensor]:
        size, channels = self.backbone.embedding_size, self.backbone.map_shape[0]
        maps = tuple(side[:, size:].unflatten(1, (-1, channels)) for side in (first, second))
        return self.attention((self.embedding(first), self.embedding(second)), maps)

    def score(self, first: Tensor, second: Tensor) -> Tensor:
        return super().score(*self._attend(first, second))

    def loss(self, batch: Batch) -> Tensor:
        embedding, maps = self.backbone(batch.faces)
        outputs = self._attend(*self._pack(embedding, maps).chunk(2))
        weights = self.attention.positions(*as_positions(maps, unit=False).chunk(2))
        temperature = weights.to(maps.dtype).square().sum((1, 2)) / self.config.temperature_scale
        return nt_xent(torch.cat(outputs), temperature.repeat(2))

    def stages(self) -> list[Stage]:
        return [
            Stage(
                sampler=KinPairs(self.config.pairs, self.config.same_group),
                optimizer=fine_tuner(self, self.attention),
                loss=self.loss,
                paper_steps=50 * 50,
                paper_validations=50,
                fixed_batch_norm=self.config.fixed_batch_norm,
            )
        ]
