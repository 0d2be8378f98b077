"""kinbench's own method. docs/heritable.md has the derivation and the ablation."""

import math
from collections.abc import Iterable
from typing import Annotated, cast

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

import kinbench
from kinbench import About, Backbone, Fit, Labels, Method, Range, TrainingInfo
from kinbench_baselines.heritable_map import HeritableMap

Shrinkage = Annotated[float, Field(gt=0, le=1)]
POOLED_SIDE = 4
PAPER = "none; see docs/heritable.md in kinbench"


def pooled(maps: Tensor, side: int) -> Tensor:
    """Adaptive average pooling, which MPS has only where `side` divides the map's size."""
    for axis in (2, 3):
        size = maps.shape[axis]
        bins = [(n * size // side, math.ceil((n + 1) * size / side)) for n in range(side)]
        means = [maps.narrow(axis, start, stop - start).mean(axis) for start, stop in bins]
        maps = torch.stack(means, axis)
    return maps


class Heritable(Method):
    """Weights each direction of a frozen backbone's features by how far families share it."""

    about = About(paper=PAPER, licence="MIT", extra_data="none", cost=0.9)

    class Config(kinbench.Config):
        flip: bool = True
        # The inner map's resolution: 0 is the backbone's coarsest. None uses the embedding alone.
        level: NonNegativeInt | None = 0
        inner_weight: PositiveFloat = 0.45
        directions: PositiveInt = 768
        # Of the scatter within families and of that between them.
        shrinkage: tuple[Shrinkage, Shrinkage] = (0.7, 0.88)
        inner_shrinkage: tuple[Shrinkage, Shrinkage] = (0.3, 0.5)
        remove_groups: bool = True
        faces_per_person: PositiveInt | None = None

    ranges = {"inner_weight": Range(0.05, 1.0, log=True), "directions": Range(128, 1024, log=True)}

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        blank = torch.zeros(1, 3, backbone.input_size, backbone.input_size)
        with torch.no_grad():
            self.sizes = [part.shape[1] for part in self._parts(blank)]
        self.maps = nn.ModuleList(HeritableMap(size, config.directions) for size in self.sizes)

    @classmethod
    def needs_groups(cls, config: Config) -> bool:
        # Left in the inner map, race would decide most scores between people of one minority.
        return config.remove_groups and config.level is not None

    def _parts(self, faces: Tensor) -> list[Tensor]:
        if self.config.level is None:
            return [self.backbone(faces).embedding]
        embedding, inner = self.backbone.with_inner_map(faces, self.config.level)
        return [embedding, pooled(inner.float(), POOLED_SIDE).flatten(1)]

    def features(self, faces: Tensor) -> Tensor:
        sides = (faces, faces.flip(3)) if self.config.flip else (faces,)
        return torch.stack([torch.cat(self._parts(side), dim=1) for side in sides]).mean(0)

    def project(self, features: Tensor) -> Tensor:
        """Unit parts, scaled so that the cosine of two results is a weighted mean of theirs."""
        weights = (1, self.config.inner_weight)
        parts = zip(self.maps, features.split(self.sizes, dim=1), weights, strict=False)
        return torch.cat([mapping(part) * weight**0.5 for mapping, part, weight in parts], dim=1)

    def encode(self, faces: Tensor) -> Tensor:
        return self.project(self.features(faces))

    def fit(self, features: Tensor, labels: Labels) -> None:
        shrinkages = (self.config.shrinkage, self.config.inner_shrinkage)
        maps = cast(Iterable[HeritableMap], self.maps)
        parts = zip(maps, features.split(self.sizes, dim=1), shrinkages, strict=False)
        for mapping, part, (within, between) in parts:
            mapping.fit(part, labels, within, between, self.config.remove_groups)

    def stages(self) -> list[Fit]:
        limit = self.config.faces_per_person
        return [Fit(fit=self.fit, encode=self.features, faces_per_person=limit)]


class HeritableLite(Heritable):
    """`heritable` without the mirror image, fitted on one face of each person."""

    about = About(paper=PAPER, licence="MIT", extra_data="none", cost=0.1)

    class Config(Heritable.Config):
        flip: bool = False
        faces_per_person: PositiveInt | None = 1
