"""A linear map, fitted in closed form, after which the cosine of two faces tells kinship."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinbench import KinbenchError, Labels


class HeritableMap(nn.Module):
    """Until it is fitted, it keeps the first `directions` values as they are.

    Fitting scales it so that the median training face has the length one.
    """

    def __init__(self, size: int, directions: int) -> None:
        super().__init__()
        self.centre: Tensor
        self.projection: Tensor
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("projection", torch.eye(size, min(size, directions)))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return (features - self.centre) @ self.projection

    def fit(
        self,
        features: Tensor,
        labels: Labels,
        within: float,
        between: float,
        remove_groups: bool,
        style: Tensor | None = None,
    ) -> None:
        """Each row of `style` is a change in a face's features that says nothing of its family."""
        self.centre.copy_(features.mean(0))
        # On the CPU, because MPS has neither float64 nor eigh.
        centred = (features - self.centre).cpu()
        faces = functional.normalize(centred)
        family, person, group = (each.cpu() for each in labels)
        size, directions = self.projection.shape
        if directions < size:
            basis = torch.svd_lowrank(faces, min(directions, len(faces)))[2]
        else:
            basis = torch.eye(size)
        if remove_groups:
            basis = basis @ blind_to_groups(faces @ basis, group)
        faces = (faces @ basis).double()
        total, shared = faces.T @ faces / len(faces), family_covariance(faces, family, person)
        if style is not None:
            changes = (style.cpu() @ basis).double() / centred.norm(dim=1).median()
            total += changes.T @ changes / len(changes)
        found = basis @ heritable_directions(total, shared, within, between).float()
        self.projection.zero_()[:, : found.shape[1]] = found
        self.projection /= self(features).norm(dim=1).median().clamp(min=1e-12)


def _sums(rows: Tensor, index: Tensor) -> Tensor:
    return rows.new_zeros(int(index.max()) + 1, rows.shape[1]).index_add_(0, index, rows)


def blind_to_groups(faces: Tensor, group: Tensor) -> Tensor:
    """A basis of all the directions along which the groups' means do not differ."""
    means = [faces[group == each].mean(0) for each in group[group >= 0].unique()]
    if len(means) < 2:
        return torch.eye(faces.shape[1])
    gaps = torch.stack(means[1:], dim=1) - means[0][:, None]
    return torch.linalg.qr(gaps, mode="complete").Q[:, len(means) - 1 :]


def family_covariance(faces: Tensor, family: Tensor, person: Tensor) -> Tensor:
    """The mean product of two different people of one family, each given by their mean face."""
    members, member = torch.stack([family, person]).unique(dim=1, return_inverse=True)
    people = _sums(faces, member) / member.bincount()[:, None]
    home, size = members[0], members[0].bincount().to(faces.dtype)
    if size.max() < 2:
        raise KinbenchError("Fitting needs a training family with two people in it.")
    # A family of k has k(k − 1) pairs but far less evidence, so it counts about as √k.
    weight = size.clamp(min=1) ** -1.5
    families = _sums(people, home)
    products = (families.T * weight) @ families - (people.T * weight[home]) @ people
    return products / (weight * size * (size - 1)).sum()


def heritable_directions(total: Tensor, shared: Tensor, within: float, between: float) -> Tensor:
    """Columns that give the cross term of a two-covariance model's log-likelihood ratio."""
    own = total - shared
    sphere = torch.eye(len(own), dtype=own.dtype) * own.trace() / len(own)
    variances, axes = torch.linalg.eigh(own.lerp(sphere, within))
    whiten = axes * variances.clamp(min=1e-3 * sphere[0, 0]).rsqrt()
    even = total * (shared.trace() / total.trace()).clamp(min=1e-3)
    ratios, axes = torch.linalg.eigh(whiten.T @ shared.lerp(even, between) @ whiten)
    ratios = ratios.clamp(min=0)
    return whiten @ axes * (ratios / (1 + 2 * ratios)).sqrt()
