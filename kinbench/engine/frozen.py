"""Fast stand-ins for layers that are not being trained."""

import copy
import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import takewhile

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from kinbench.backbones.loading import tensor_digest

MAX_OUTPUT_BYTES = 4 * 2**30


def is_standard(layer: nn.Module) -> bool:
    """A method's own layers and hooks may do anything, so they always run as they are."""
    return all(
        type(module).__module__.startswith(("torch.", "kinbench.")) and not module._forward_hooks
        for module in layer.modules()
    )


def in_parts(layers: Callable[[Tensor], Tensor], faces: Tensor, size: int) -> Tensor:
    return torch.cat([layers(part) for part in faces.split(size)])


def for_inference(layers: Iterable[nn.Module]) -> nn.Sequential:
    """The same layers, or copies with each BatchNorm folded into the convolution before it."""
    chain = nn.Sequential(*layers)
    for place, layer in enumerate(chain):
        if is_standard(layer):
            chain[place] = copy.deepcopy(layer).eval().requires_grad_(False)
            for inner in [each for each in chain[place].modules() if type(each) is nn.Sequential]:
                _fold(inner)
    _fold(chain)
    return chain


def _fold(chain: nn.Sequential) -> None:
    for place in range(len(chain) - 1):
        conv, norm = chain[place], chain[place + 1]
        if (
            type(conv) is nn.Conv2d
            and type(norm) is nn.BatchNorm2d
            and norm.track_running_stats
            and is_standard(chain[place : place + 2])
        ):
            chain[place], chain[place + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()


class FrozenOutputs:
    """The most recently used outputs of frozen layers, one for each face.

    They are keyed by the layers' weights and the face's pixels, so runs can share them.
    """

    def __init__(self) -> None:
        self._outputs: OrderedDict[bytes, Tensor] = OrderedDict()
        self._bytes = 0
        # Augmented faces come again only in a later run with the same seed, such as a trial.
        self.keeps_augmented = False

    def get(self, key: bytes) -> Tensor | None:
        if key in self._outputs:
            self._outputs.move_to_end(key)
        return self._outputs.get(key)

    def add(self, key: bytes, output: Tensor) -> None:
        self._outputs[key] = output
        self._bytes += output.nbytes
        while self._bytes > MAX_OUTPUT_BYTES:
            self._bytes -= self._outputs.popitem(last=False)[1].nbytes


class FrozenStem:
    """A trunk's untrained first layers. On a CPU each distinct face passes through them once."""

    def __init__(self, layers: Iterable[nn.Module], outputs: FrozenOutputs, chunk: int) -> None:
        standard = list(takewhile(is_standard, layers))
        # The first layer only scales pixels, which is not worth keeping.
        self.length = len(standard) if len(standard) > 1 else 0
        self._network = for_inference(standard[: self.length])
        self._outputs, self._chunk = outputs, chunk
        self._identity = hashlib.sha256(repr(self._network).encode())
        for tensor in self._network.state_dict().values():
            self._identity.update(tensor_digest(tensor).encode())

    def __call__(self, faces: Tensor) -> Tensor:
        if not faces.is_cpu or not self.length:
            return self._network(faces)
        if faces.requires_grad:
            return in_parts(self._network, faces, self._chunk)
        keep = faces.dtype == torch.uint8 or self._outputs.keeps_augmented
        keys = [self._key(face) for face in faces]
        outputs = {key: known for key in keys if (known := self._outputs.get(key)) is not None}
        new = list({key: row for row, key in enumerate(keys) if key not in outputs}.items())
        for start in range(0, len(new), self._chunk):
            batch = new[start : start + self._chunk]
            rows = [row for _, row in batch]
            # One batch size always, so that a face's bits do not depend on what was kept.
            rows += rows[:1] * (-len(rows) % self._chunk)
            maps = self._network(faces[rows]).movedim(1, -1)
            for (key, _), output in zip(batch, maps, strict=False):
                outputs[key] = output.clone()
                if keep:
                    self._outputs.add(key, outputs[key])
        return torch.stack([outputs[key] for key in keys]).movedim(-1, 1)

    def _key(self, face: Tensor) -> bytes:
        digest = self._identity.copy()
        digest.update(b"mixed" if torch.is_autocast_enabled("cpu") else b"float32")
        digest.update(face.permute(1, 2, 0).contiguous().view(torch.uint8).numpy().data)
        return digest.digest()
