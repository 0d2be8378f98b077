"""Large CPU tensors that do not fragment the heap.

torch asks glibc for aligned blocks, and a freed one rarely fits the next of the same size: over a
training step the heap grows to twice what is in use. NumPy's plain blocks are reused.
"""

import math

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64


def empty(*shape: int, dtype: torch.dtype = torch.float32, channels_last: bool = False) -> Tensor:
    block = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    storage = torch.from_numpy(block[-block.ctypes.data % _ALIGNMENT :]).untyped_storage()
    layout = torch.channels_last if channels_last else torch.contiguous_format
    strides = torch.empty(shape, device="meta", memory_format=layout).stride()
    # Not a view of the bytes: autograd forbids changing a Function's view in place.
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two stacks of matrices."""
    return torch.bmm(left, right, out=empty(*left.shape[:2], right.shape[2]))
