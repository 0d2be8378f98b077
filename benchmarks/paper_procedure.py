"""The baseline of every speed figure: the papers' procedure, written plainly.

It is eager float32 in NCHW. Both faces of every pair are decoded from JPEG and encoded, one side
after the other, and KFC's debias tensor is written out. The weights are random.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from kinbench_baselines.attention import CBAM, ChannelCrossAttention

PAIRS, TEMPERATURE = 25, 0.08
# As many as the loaders of the released code would use at most.
DECODERS = ThreadPoolExecutor(4)


class Block(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.branch = nn.Sequential(
            *(nn.BatchNorm2d(inputs), nn.Conv2d(inputs, width, 3, 1, 1, bias=False)),
            *(nn.BatchNorm2d(width), nn.PReLU(width)),
            *(nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)),
        )
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend(
                [nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width)]
            )

    def forward(self, maps):
        return self.branch(maps) + self.shortcut(maps)


class IResNet100(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.BatchNorm2d(64), nn.PReLU(64)
        )
        inputs = 64
        for width, blocks in {64: 3, 128: 13, 256: 30, 512: 3}.items():
            for block in range(blocks):
                self.trunk.append(Block(inputs, width, 1 if block else 2))
                inputs = width
        self.head = nn.Sequential(
            *(nn.BatchNorm2d(512), nn.Dropout(0.4), nn.Flatten()),
            *(nn.Linear(512 * 49, 512), nn.BatchNorm1d(512)),
        )

    def forward(self, faces):
        maps = self.trunk((faces - 127.5) / 128)
        return self.head(maps), maps


class TeamCNU(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = IResNet100()
        self.projection = nn.Sequential(
            nn.Linear(512, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 128)
        )

    def forward(self, first, second):
        sides = [self.projection(self.backbone(side)[0]) for side in (first, second)]
        return contrastive(torch.cat(sides), 0)


class KFC(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.attention = IResNet100(), ChannelCrossAttention(512)
        for block in self.backbone.trunk[-3:]:
            block.branch.append(CBAM(512))
        self.projection = nn.Sequential(
            nn.Linear(25_600, 1024), nn.ReLU(), nn.Linear(1024, 512), nn.ReLU()
        )
        self.debias = nn.Linear(25_600, 512)
        self.race = nn.Sequential(
            nn.Linear(512, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 4)
        )

    def forward(self, first, second):
        embedding, maps = map(torch.cat, zip(*map(self.backbone, (first, second)), strict=True))
        fused = torch.cat([embedding, self.attention(maps).flatten(1)], 1)
        midpoints = self.debias((fused[:, None] + fused[None]) / 2)
        closeness = F.cosine_similarity(self.debias(fused)[:, None], midpoints, dim=2) ** 2
        races = torch.arange(len(fused), device=fused.device) % 4
        loss = contrastive(self.projection(fused), (closeness - closeness.T).mean(1))
        return loss + 2 * F.cross_entropy(self.race(embedding), races)


def contrastive(vectors, bias):
    cosines = F.cosine_similarity(vectors[:, None], vectors[None], dim=2)
    positive = F.cosine_similarity(vectors, vectors.roll(len(vectors) // 2, 0))
    rest = (cosines / TEMPERATURE).exp().sum(1) - np.exp(1 / TEMPERATURE)
    shifted = ((positive - bias) / TEMPERATURE).exp()
    return -(shifted / (rest - (positive / TEMPERATURE).exp() + shifted)).log().mean()


def decode(files, device):
    pixels = DECODERS.map(lambda file: np.asarray(Image.open(file), np.float32), files)
    return torch.from_numpy(np.stack(list(pixels))).permute(0, 3, 1, 2).contiguous().to(device)


def sides(pairs, device):
    return decode(pairs["first"], device), decode(pairs["second"], device)


@torch.no_grad()
def evaluate(backbone, pairs, device):
    scores = []
    for start in range(0, len(pairs), PAIRS):
        first, second = sides(pairs[start : start + PAIRS], device)
        scores += F.cosine_similarity(backbone(first)[0], backbone(second)[0]).tolist()
    return scores


def stepper(name, pairs, device):
    model = (TeamCNU if name == "teamcnu" else KFC)().to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

    def step():
        optimizer.zero_grad()
        loss = model(*sides(pairs.sample(PAIRS), device))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
