"""kinbench's own method. docs/heritable.md has the derivation and the ablation."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, cast

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import kinbench
from kinbench import About, Backbone, Fit, Labels, Method, Range, TrainingInfo
from kinbench_baselines.augmentation import restyle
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


def _without_fade_if_absent(
    _: nn.Module, weights: dict[str, Tensor], prefix: str, *__: Any
) -> None:
    """The first release's checkpoints have no fade, and give the scores that they gave then."""
    weights.setdefault(prefix + "fade", torch.tensor(0.0))


class Heritable(Method):
    """Weights each direction of a frozen backbone's features by how far families share it."""

    about = About(paper=PAPER, licence="MIT", extra_data="none", cost=0.9)

    class Config(kinbench.Config):
        flip: bool = True
        # The inner map's resolution: 0 is the backbone's coarsest. None uses the embedding alone.
        level: NonNegativeInt | None = 0
        inner_weight: PositiveFloat = 0.6
        # An inner map that is L times as long as the median one counts L to this power times less.
        fade: NonNegativeFloat = 5
        # Whether the inner map learns to ignore changes of colour, blur and grain.
        ignore_style: bool = True
        directions: PositiveInt = 768
        # Of the scatter within families and of that between them.
        shrinkage: tuple[Shrinkage, Shrinkage] = (0.7, 0.88)
        inner_shrinkage: tuple[Shrinkage, Shrinkage] = (0.3, 0.5)
        remove_groups: bool = True
        faces_per_person: PositiveInt | None = None

    # Variants of this design that were tried on validation pairs. Earlier designs had more.
    quick_trials = 55
    ranges = {"inner_weight": Range(0.05, 1.0, log=True), "directions": Range(128, 1024, log=True)}

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        blank = torch.zeros(1, 3, backbone.input_size, backbone.input_size)
        with torch.no_grad():
            self.sizes = [part.shape[1] for part in self._parts(blank)]
        self.maps = nn.ModuleList(HeritableMap(size, config.directions) for size in self.sizes)
        # Lengths mean nothing until the maps are fitted, so the fade starts as none.
        self.fade: Tensor
        self.register_buffer("fade", torch.tensor(0.0))
        self.register_load_state_dict_pre_hook(_without_fade_if_absent)
        self._style: Tensor | None = None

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

    def embedding(self, encodings: Tensor) -> Tensor:
        sizes = [min(size, self.config.directions) for size in self.sizes]
        embedding, *rest = encodings.split(sizes, dim=1)
        if not rest:
            return functional.normalize(embedding)
        # Faces of a race or a style that training lacked all lie far out in one direction of the
        # inner map, where strangers look alike. The embedding alone then decides.
        [inner], weight = rest, self.config.inner_weight
        trust = inner.norm(dim=1, keepdim=True).clamp(min=1) ** -self.fade
        parts = [functional.normalize(embedding), weight**0.5 * trust * functional.normalize(inner)]
        return torch.cat(parts, dim=1) / (1 + weight) ** 0.5

    def score(self, first: Tensor, second: Tensor) -> Tensor:
        return (self.embedding(first) * self.embedding(second)).sum(1)

    def style_change(self, faces: Tensor) -> Tensor:
        return self._parts(restyle(faces))[1] - self._parts(faces)[1]

    def keep_style(self, changes: Tensor, _: Labels) -> None:
        self._style = changes

    def fit(self, features: Tensor, labels: Labels) -> None:
        config, maps = self.config, cast(Iterable[HeritableMap], self.maps)
        settings = ((config.shrinkage, None), (config.inner_shrinkage, self._style))
        parts = zip(maps, features.split(self.sizes, dim=1), settings, strict=False)
        for mapping, part, ((within, between), style) in parts:
            mapping.fit(part, labels, within, between, config.remove_groups, style)
        self.fade.fill_(config.fade)

    def stages(self) -> list[Fit]:
        maps = Fit(
            fit=self.fit, encode=self.features, faces_per_person=self.config.faces_per_person
        )
        if not self.config.ignore_style or self.config.level is None:
            return [maps]
        style = Fit(fit=self.keep_style, encode=self.style_change, share=0.2, faces_per_person=1)
        return [style, maps]


class HeritableLite(Heritable):
    """`heritable` fitted on one face of each person, with no mirrored or restyled copies."""

    about = About(paper=PAPER, licence="MIT", extra_data="none", cost=0.1)

    class Config(Heritable.Config):
        flip: bool = False
        ignore_style: bool = False
        faces_per_person: PositiveInt | None = 1
