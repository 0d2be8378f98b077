"""kinbench's own method. docs/heritable.md has the derivation and the ablation."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, cast

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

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


def _without_cap_if_absent(_: nn.Module, weights: dict[str, Tensor], prefix: str, *__: Any) -> None:
    """The first release's checkpoints have no cap, and give the scores that they gave then."""
    weights.setdefault(prefix + "cap", torch.tensor(math.inf))


class Heritable(Method):
    """Weights each direction of a frozen backbone's features by how far families share it."""

    about = About(paper=PAPER, licence="MIT", extra_data="none", cost=0.9)

    class Config(kinbench.Config):
        flip: bool = True
        # The inner map's resolution: 0 is the backbone's coarsest. None uses the embedding alone.
        level: NonNegativeInt | None = 0
        inner_weight: PositiveFloat = 0.45
        # The inner maps' cosine counts as no more than this, less half their squared distance.
        cap: PositiveFloat | None = 1.25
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
        # Distances mean nothing until the maps are fitted, so the cap starts as none.
        self.cap: Tensor
        self.register_buffer("cap", torch.tensor(math.inf))
        self.register_load_state_dict_pre_hook(_without_cap_if_absent)

    def _parts(self, faces: Tensor) -> list[Tensor]:
        if self.config.level is None:
            return [self.backbone(faces).embedding]
        embedding, inner = self.backbone.with_inner_map(faces, self.config.level)
        return [embedding, pooled(inner.float(), POOLED_SIDE).flatten(1)]

    def features(self, faces: Tensor) -> Tensor:
        sides = (faces, faces.flip(3)) if self.config.flip else (faces,)
        return torch.stack([torch.cat(self._parts(side), dim=1) for side in sides]).mean(0)

    def project(self, features: Tensor) -> Tensor:
        parts = zip(self.maps, features.split(self.sizes, dim=1), strict=True)
        return torch.cat([mapping(part) for mapping, part in parts], dim=1)

    def encode(self, faces: Tensor) -> Tensor:
        return self.project(self.features(faces))

    def _split(self, encodings: Tensor) -> tuple[Tensor, ...]:
        return encodings.split([min(size, self.config.directions) for size in self.sizes], dim=1)

    def embedding(self, encodings: Tensor) -> Tensor:
        parts = zip(self._split(encodings), (1, self.config.inner_weight), strict=False)
        return torch.cat([functional.normalize(part) * weight**0.5 for part, weight in parts], 1)

    def score(self, first: Tensor, second: Tensor) -> Tensor:
        embeddings, *inner = zip(self._split(first), self._split(second), strict=True)
        cosine = functional.cosine_similarity(*embeddings)
        if not inner:
            return cosine
        # Two faces of a race or a style that training lacked lie far out in one direction, which
        # raises their cosine and leaves their distance alone.
        [(a, b)], weight = inner, self.config.inner_weight
        capped = functional.cosine_similarity(a, b).minimum(self.cap - (a - b).square().sum(1) / 2)
        return (cosine + weight * capped) / (1 + weight)

    def fit(self, features: Tensor, labels: Labels) -> None:
        shrinkages = (self.config.shrinkage, self.config.inner_shrinkage)
        maps = cast(Iterable[HeritableMap], self.maps)
        parts = zip(maps, features.split(self.sizes, dim=1), shrinkages, strict=False)
        for mapping, part, (within, between) in parts:
            mapping.fit(part, labels, within, between, self.config.remove_groups)
        self.cap.fill_(self.config.cap or math.inf)

    def stages(self) -> list[Fit]:
        limit = self.config.faces_per_person
        return [Fit(fit=self.fit, encode=self.features, faces_per_person=limit)]


class HeritableLite(Heritable):
    """`heritable` without the mirror image, fitted on one face of each person."""

    about = About(paper=PAPER, licence="MIT", extra_data="none", cost=0.1)

    class Config(Heritable.Config):
        flip: bool = False
        faces_per_person: PositiveInt | None = 1
