"""Shares one run among the processes that `torchrun` starts. Alone, each function is trivial."""

import atexit
import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, distributed, nn


def join(device: torch.device) -> None:
    atexit.unregister(_leave)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        # torch imports this later, and its default arguments would then keep the group for good.
        import_module("torch.distributed.nn.functional")
        if device.type == "cuda":
            # NCCL sends objects through the current GPU, which is the first until it is set.
            torch.cuda.set_device(device)
            distributed.init_process_group("nccl", device_id=device)
        else:
            distributed.init_process_group("gloo")


def leave_at_exit() -> None:
    """For when all shared work is done. Leaving after an error could wait on a stuck process.

    The group stays until the exit because a process cannot safely join a second time.
    """
    atexit.register(_leave)


def _leave() -> None:
    # A gloo thread that outlives Python can abort the process. They end when the group is freed.
    if distributed.is_initialized():
        distributed.destroy_process_group()


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def from_leader[T](make: Callable[[], T]) -> T:
    """Call `make` in the first process, and give every process its value or its error."""
    if world_size() == 1:
        return make()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = make()
        except Exception as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def share_buffers(module: nn.Module) -> None:
    """Each process gathers its own BatchNorm statistics; all take the first one's."""
    if world_size() > 1:
        for buffer in module.buffers():
            distributed.broadcast(buffer, 0)


def shared_rows(compute: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`compute(rows)`, with each process doing a slice and gradients flowing back to it."""
    if world_size() == 1:
        return compute(rows)
    each = -(-len(rows) // world_size())
    mine = torch.arange(rank() * each, (rank() + 1) * each, device=rows.device) % len(rows)
    part = compute(rows[mine]).contiguous()
    parts = [torch.empty_like(part) for _ in range(world_size())]
    distributed.all_gather(parts, part.detach())
    parts[rank()] = part
    if part.requires_grad:
        # Every process computes the same loss, so its own slice has the whole gradient for those
        # rows. DDP will average over processes where a sum is wanted.
        part.register_hook(lambda gradient: gradient * world_size())
    return torch.cat(parts)[: len(rows)]
