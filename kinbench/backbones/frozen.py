"""Fast stand-ins for layers that are not being trained."""

import copy
import hashlib
from collections import OrderedDict
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from kinbench.backbones.prelu import PReLU

REMEMBERED_BYTES = 4 * 2**30


def for_inference(layers: Iterable[nn.Module], dtype: torch.dtype) -> nn.Sequential:
    """A copy with BatchNorm folded into the convolution before it and weights cast once."""
    network = copy.deepcopy(nn.Sequential(*layers)).eval().requires_grad_(False)
    for chain in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for place in range(len(chain) - 1):
            conv, norm = chain[place], chain[place + 1]
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                chain[place], chain[place + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
    for module in network.modules():
        if isinstance(module, nn.Conv2d | PReLU):
            module.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


class _Memory:
    """The most recently used outputs of frozen layers, shared by every run in the process."""

    def __init__(self) -> None:
        self.outputs: OrderedDict[bytes, Tensor] = OrderedDict()
        self.size = 0

    def recall(self, key: bytes) -> Tensor | None:
        if key in self.outputs:
            self.outputs.move_to_end(key)
        return self.outputs.get(key)

    def keep(self, key: bytes, output: Tensor) -> None:
        self.size += 0 if key in self.outputs else output.nbytes
        self.outputs[key] = output
        while self.size > REMEMBERED_BYTES:
            self.size -= self.outputs.popitem(last=False)[1].nbytes


_MEMORY = _Memory()


class FrozenStem:
    """A trunk's untrained first layers. On a CPU each distinct face passes through them once."""

    def __init__(self, layers: Iterable[nn.Module], dtype: torch.dtype, chunk: int) -> None:
        self._network = for_inference(layers, dtype)
        self._chunk = chunk
        self._identity = hashlib.sha256(f"{self._network}{vars(self._network[0])}{dtype}".encode())
        for tensor in self._network.state_dict().values():
            self._identity.update(tensor.flatten().view(torch.uint8).cpu().numpy().data)

    @torch.no_grad()
    def __call__(self, faces: Tensor) -> Tensor:
        if not faces.is_cpu:
            return self._network(faces)
        if faces.dtype != torch.uint8:
            # Augmented faces never come again.
            return torch.cat([self._network(part) for part in faces.split(self._chunk)])
        keys = [self._key(face) for face in faces]
        outputs = {key: known for key in keys if (known := _MEMORY.recall(key)) is not None}
        new = list({key: row for row, key in enumerate(keys) if key not in outputs}.items())
        for start in range(0, len(new), self._chunk):
            batch = new[start : start + self._chunk]
            rows = [row for _, row in batch]
            # One batch size always, so that a face's bits do not depend on what was remembered.
            rows += rows[:1] * (-len(rows) % self._chunk)
            maps = self._network(faces[rows]).permute(0, 2, 3, 1)
            for (key, _), output in zip(batch, maps, strict=False):
                outputs[key] = output.clone()
                _MEMORY.keep(key, outputs[key])
        return torch.stack([outputs[key] for key in keys]).permute(0, 3, 1, 2)

    def _key(self, face: Tensor) -> bytes:
        digest = self._identity.copy()
        digest.update(face.permute(1, 2, 0).contiguous().numpy().data)
        return digest.digest()
