import numpy as np
import torch
from torch import Tensor

from kinbench import About, Backbone, TrainingInfo
from kinbench_baselines import papers
from kinbench_baselines.clustered import Clustered

_FEWEST_PAIRS = 10


class FairCal(Clustered):
    """Calibrates the cosine within each cluster of embeddings; needs no race labels."""

    about = About(**papers.FAIRCAL, licence="MIT", extra_data="none", cost=0.5)

    def __init__(
        self, backbone: Backbone, config: Clustered.Config, training: TrainingInfo
    ) -> None:
        super().__init__(backbone, config, training)
        self.maps: Tensor
        self.sizes: Tensor
        # Until they are fitted, the maps only rescale the cosine.
        self.register_buffer("maps", torch.tensor([1.0, 1, 0]).repeat(config.clusters, 1))
        self.register_buffer("sizes", torch.ones(config.clusters))

    def adjusted(self, cosine: Tensor, clusters: Tensor) -> Tensor:
        chances = (self.maps[clusters] * beta_features(cosine)).sum(2).sigmoid()
        return (chances * self.sizes[clusters]).sum(0) / self.sizes[clusters].sum(0)

    def calibrate(self, cosine: np.ndarray, kin: np.ndarray, clusters: np.ndarray) -> None:
        overall = beta_calibration(cosine, kin)
        for number in range(len(self.maps)):
            own = (clusters == number).any(0)
            enough = min(kin[own].sum(), (~kin[own]).sum()) >= _FEWEST_PAIRS
            self.maps[number] = beta_calibration(cosine[own], kin[own]) if enough else overall
            self.sizes[number] = max(int(own.sum()), 1)


def beta_features(cosine: Tensor) -> Tensor:
    share = ((cosine + 1) / 2).clamp(1e-6, 1 - 1e-6)
    return torch.stack([share.log(), -(1 - share).log(), torch.ones_like(share)], dim=1)


def beta_calibration(cosine: np.ndarray, kin: np.ndarray) -> Tensor:
    """The weights of `beta_features` (Kull et al., 2017). None is negative, so the map rises."""
    from scipy.optimize import minimize
    from scipy.special import expit

    features = beta_features(torch.tensor(cosine, dtype=torch.float64)).numpy()

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ weights
        loss = np.logaddexp(0, logits).sum() - logits @ kin
        return loss, features.T @ (expit(logits) - kin)

    bounds = [(0, None), (0, None), (None, None)]
    return torch.tensor(minimize(loss_and_gradient, [1, 1, 0], jac=True, bounds=bounds).x)
