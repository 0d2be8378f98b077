"""CVLface's vision transformers, with and without keypoint relative position encoding (KP-RPE)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinbench.template import TEMPLATE

SIZE, PATCH, WIDTH = 112, 8, 512
SIDE = SIZE // PATCH
# By depth. The files do not say how many heads there are.
HEADS = {12: 8, 24: 16}
# KP-RPE sorts the offsets between two patches into 7×7 buckets, which widen past _NEAR patches.
_REACH, _NEAR = 3, 1.9
_BUCKETS = (2 * _REACH + 1) ** 2


class Block(nn.Module):
    def __init__(self, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(WIDTH, 3 * WIDTH, bias=False), "proj": nn.Linear(WIDTH, WIDTH)}
        )
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(WIDTH, hidden), "fc2": nn.Linear(hidden, WIDTH)})

    def forward(self, tokens: Tensor, bias: Tensor | None) -> Tensor:
        by_head = self.attn["qkv"](self.norm1(tokens)).unflatten(2, (3, self.heads, -1))
        query, key, value = by_head.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, bias)
        tokens = tokens + self.attn["proj"](attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp["fc2"](functional.relu6(self.mlp["fc1"](self.norm2(tokens))))


class FaceViT(nn.Module):
    """Its layers have the names that the owners' files use.

    KP-RPE needs each face's five landmarks. An aligned face has them on the template.
    """

    def __init__(self, depth: int, hidden: int, embedding_size: int, *, keypoints: bool) -> None:
        super().__init__()
        self.pos_embed = nn.Parameter(torch.zeros(1, SIDE**2, WIDTH))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, WIDTH, PATCH, PATCH)})
        self.keypoint_linear = nn.Linear(10, depth * HEADS[depth] * _BUCKETS) if keypoints else None
        self.blocks = nn.ModuleList(Block(HEADS[depth], hidden) for _ in range(depth))
        self.norm = nn.LayerNorm(WIDTH)
        self.feature = nn.Sequential(
            *(nn.Linear(SIDE**2 * WIDTH, WIDTH, bias=False), nn.BatchNorm1d(WIDTH, 2e-5)),
            nn.Linear(WIDTH, embedding_size, bias=False),
            nn.BatchNorm1d(embedding_size, 2e-5),
        )
        self.to_landmarks: Tensor
        self.buckets: Tensor
        self.register_buffer("to_landmarks", _to_landmarks(), persistent=False)
        self.register_buffer("buckets", _buckets(), persistent=False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.patch_embed["proj"](pixels).flatten(2).mT + self.pos_embed
        for block, bias in zip(self.blocks, self._attention_biases(), strict=True):
            tokens = block(tokens, bias)
        tokens = self.norm(tokens)
        return self.feature(tokens.flatten(1)), tokens

    def _attention_biases(self) -> list[Tensor | None]:
        if self.keypoint_linear is None:
            return [None] * len(self.blocks)
        table = self.keypoint_linear(self.to_landmarks).unflatten(1, (-1, _BUCKETS)).transpose(0, 1)
        biases = table.gather(2, self.buckets.expand(len(table), -1, -1))
        return list(biases[None].chunk(len(self.blocks), dim=1))


def _grid() -> Tensor:
    """Each patch's row and column."""
    return torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE))


def _to_landmarks() -> Tensor:
    """From each landmark to each patch's centre, as x and y in shares of the face's width."""
    landmarks = torch.tensor(TEMPLATE) / SIZE
    return ((_grid().flip(1)[:, None] + 0.5) / SIDE - landmarks).flatten(1)


def _buckets() -> Tensor:
    offsets = _grid()[:, None] - _grid()
    far = _NEAR * (1 + (offsets.abs().clamp(min=1) / _NEAR).log() / math.log(8))
    steps = torch.where(offsets.abs() <= _NEAR, offsets.abs(), far.round().clamp(max=_REACH).long())
    row, column = (offsets.sign() * steps + _REACH).unbind(2)
    return row * (2 * _REACH + 1) + column
