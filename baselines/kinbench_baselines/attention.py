"""The attention blocks of KFC and FaCoRNet."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class CBAM(nn.Module):
    """A channel gate, then a spatial gate (Woo et al., 2018).

    Fresh gates pass a quarter of the signal, which ruins a pretrained block. With `neutral`,
    they are doubled and start at exactly one.
    """

    def __init__(self, channels: int, *, neutral: bool = False) -> None:
        super().__init__()
        hidden = max(channels // 16, 1)
        expand, norm = nn.Linear(hidden, channels), nn.BatchNorm2d(1, momentum=0.01)
        self.channel = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), expand)
        self.spatial = nn.Sequential(nn.Conv2d(2, 1, 7, padding=3, bias=False), norm)
        self.gain = 2 if neutral else 1
        if neutral:
            for parameter in (expand.weight, expand.bias, norm.weight):
                nn.init.zeros_(parameter)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = self.channel(maps.mean((2, 3))) + self.channel(maps.amax((2, 3)))
        maps = maps * (self.gain * pooled.sigmoid())[..., None, None]
        summary = torch.stack([maps.amax(1), maps.mean(1)], dim=1)
        return maps * (self.gain * self.spatial(summary).sigmoid())


class ChannelCrossAttention(nn.Module):
    """KFC's: each face's channels are mixed by how they answer the other face's."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.summarise = nn.Linear(channels, channels)
        self.gate = CBAM(channels)

    def forward(self, maps: Tensor) -> Tensor:
        """Takes and gives the N first maps followed by the N second ones."""
        own = self.summarise(maps.mean((2, 3))).relu()
        partner = own.roll(len(own) // 2, dims=0) / own.shape[1] ** 0.5
        attention = (own[:, :, None] @ partner[:, None, :]).softmax(-1)
        return self.gate(maps + (attention @ maps.flatten(2)).view(maps.shape))


class FaceComponentAttention(nn.Module):
    """FaCoRNet's: spatial and channel attention over a pair, joined by a learnt gate."""

    def __init__(self, channels: int, embedding_size: int) -> None:
        super().__init__()
        inner, both = max(channels // 16, 1), channels + embedding_size
        self.query, self.key = nn.Linear(2 * channels, inner), nn.Linear(2 * channels, inner)
        self.values = nn.ModuleList(nn.Linear(channels, channels) for _ in range(2))
        self.mix = nn.Linear(2 * embedding_size, embedding_size)
        self.gate = nn.Sequential(nn.Linear(both, both // 8), nn.ReLU(), nn.Linear(both // 8, both))
        # The two branches are added, so a backbone whose map is narrower or wider needs a bridge.
        same = channels == embedding_size
        self.bridge = nn.Identity() if same else nn.Linear(channels, embedding_size, bias=False)

    def positions(self, first: Tensor, second: Tensor) -> Tensor:
        """How each position attends to the others. Maps are N×positions×channels."""
        joint = torch.cat([first, second], dim=2)
        return (self.query(joint) @ self.key(joint).mT).softmax(-1)

    def forward(
        self, embeddings: tuple[Tensor, Tensor], maps: tuple[Tensor, Tensor]
    ) -> list[Tensor]:
        # Pooling commutes with the linear value layer, so each side needs one product, not 49.
        weights = self.positions(*maps).mean(1, keepdim=True)
        mixed = self.mix(torch.cat(embeddings, dim=1))
        channels = (-mixed[:, :, None] @ mixed[:, None, :]).softmax(-1)
        attended = (torch.stack(embeddings, dim=1) @ channels.mT).unbind(1)
        outputs = []
        for embedding, extra, positions, value in zip(
            embeddings, attended, maps, self.values, strict=True
        ):
            spatial = value((weights @ positions).squeeze(1)) + positions.mean(1)
            parts = torch.cat([embedding + extra, spatial], dim=1)
            gated = parts * self.gate(parts).sigmoid()
            size = embedding.shape[1]
            outputs.append(gated[:, :size] + self.bridge(gated[:, size:]))
        return outputs


def as_positions(maps: Tensor, *, unit: bool) -> Tensor:
    """N×channels×H×W as N×positions×channels, each position of length one if `unit`."""
    positions = maps.flatten(2).mT
    return functional.normalize(positions, dim=2) if unit else positions
