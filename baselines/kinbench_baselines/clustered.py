"""What the post-hoc methods share: clusters of embeddings stand in for race labels."""

from abc import abstractmethod

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

import kinbench
from kinbench import Backbone, Fit, KinbenchError, Labels, Method, Range, TrainingInfo

MAX_KIN_PAIRS = 200_000
_PAIRS_AT_ONCE = 2**14


class Clustered(Method):
    """Adjusts the cosine by each face's cluster. An encoding is a unit vector and its cluster."""

    class Config(kinbench.Config):
        clusters: PositiveInt = 100

    quick_trials = 8
    ranges = {"clusters": Range(2, 150, log=True)}
    # They trade accuracy for fairness, so the fit is kept even where it lowers the AUC.
    selections = ("last",)

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        self.centres: Tensor
        self.register_buffer("centres", torch.zeros(config.clusters, backbone.embedding_size))

    def unit(self, faces: Tensor) -> Tensor:
        return functional.normalize(self.backbone(faces).embedding)

    def nearest(self, unit: Tensor) -> Tensor:
        return (self.centres.square().sum(1) - 2 * unit @ self.centres.T).argmin(1)

    def encode(self, faces: Tensor) -> Tensor:
        unit = self.unit(faces)
        return torch.cat([unit, self.nearest(unit)[:, None]], dim=1)

    def embedding(self, encodings: Tensor) -> Tensor:
        return encodings[:, :-1]

    def score(self, first: Tensor, second: Tensor) -> Tensor:
        cosine = (self.embedding(first) * self.embedding(second)).sum(1)
        return self.adjusted(cosine, torch.stack([first[:, -1], second[:, -1]]).long())

    @abstractmethod
    def adjusted(self, cosine: Tensor, clusters: Tensor) -> Tensor:
        """`clusters` is 2×N: those of each pair's first and second face."""

    @abstractmethod
    def calibrate(self, cosine: np.ndarray, kin: np.ndarray, clusters: np.ndarray) -> None: ...

    def fit(self, unit: Tensor, labels: Labels, kin_pairs: Tensor) -> None:
        from sklearn.cluster import KMeans

        points = unit.cpu().numpy()
        count = min(len(self.centres), len(np.unique(points, axis=0)))
        found = KMeans(count, random_state=int(torch.randint(2**31, ()))).fit(points)
        # Spare centres repeat the first ones, and so are never the nearest.
        self.centres.copy_(torch.tensor(np.resize(found.cluster_centers_, self.centres.shape)))
        pairs, kin = with_strangers(kin_pairs, labels.family)
        cosines = (unit[part].prod(1).sum(1) for part in pairs.split(_PAIRS_AT_ONCE))
        parts = torch.cat([*cosines]), kin, self.nearest(unit)[pairs.T]
        self.calibrate(*(each.cpu().numpy() for each in parts))

    def stages(self) -> list[Fit]:
        return [Fit(fit=self.fit, encode=self.unit, with_pairs=True)]


def with_strangers(kin: Tensor, family: Tensor) -> tuple[Tensor, Tensor]:
    """Kin pairs, then pairs that shuffle their second faces across families; and each label."""
    kin = kin[torch.randperm(len(kin))[:MAX_KIN_PAIRS]]
    strangers = torch.stack([kin[:, 0], kin[:, 1].roll(1)], dim=1)
    strangers = strangers[family[strangers[:, 0]] != family[strangers[:, 1]]]
    if not len(strangers):
        raise KinbenchError("Fitting needs kin pairs from at least two families.")
    pairs = torch.cat([kin, strangers])
    return pairs, torch.arange(len(pairs)) < len(kin)
