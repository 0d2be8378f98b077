from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from kinbench import About, Backbone, Range, TrainingInfo
from kinbench_baselines import papers
from kinbench_baselines.clustered import Clustered


class FairScoreNormalisation(Clustered):
    """Shifts the cosine by each cluster's own threshold; needs no race labels."""

    about = About(**papers.FAIR_SCORE_NORMALISATION, licence="MIT", extra_data="none", cost=0.5)

    class Config(Clustered.Config):
        # The false-match rate at which the clusters are made alike.
        fmr: Annotated[float, Field(gt=0, lt=1)] = 0.001

    # Kinship is verified at a far higher rate of false matches than identity is.
    quick = {"clusters": 90, "fmr": 0.256}
    ranges = {**Clustered.ranges, "fmr": Range(0.01, 0.5, log=True)}

    def __init__(self, backbone: Backbone, config: Config, training: TrainingInfo) -> None:
        super().__init__(backbone, config, training)
        self.shifts: Tensor
        self.register_buffer("shifts", torch.zeros(config.clusters))

    def adjusted(self, cosine: Tensor, clusters: Tensor) -> Tensor:
        return cosine - self.shifts[clusters].mean(0)

    def calibrate(self, cosine: np.ndarray, kin: np.ndarray, clusters: np.ndarray) -> None:
        overall = np.quantile(cosine[~kin], 1 - self.config.fmr)
        for number in np.unique(clusters[:, ~kin]):
            own = cosine[~kin & (clusters == number).any(0)]
            self.shifts[number] = float(np.quantile(own, 1 - self.config.fmr) - overall)
