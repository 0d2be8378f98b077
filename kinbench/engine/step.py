"""One optimisation step of a stage, on the fast path."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from kinbench.engine import distributed
from kinbench.engine.frozen import in_parts, is_standard
from kinbench.engine.scoring import Scorer
from kinbench.engine.trunk import Compiled, Layers, Recomputed, faster_trunk, trunk_layers
from kinbench.errors import MethodFailed
from kinbench.method import Batch, Method, Stage


class _Loss(nn.Module):
    """DDP needs the loss to be a module's forward pass."""

    def __init__(self, method: Method, stage: Stage) -> None:
        super().__init__()
        self.method, self.stage = method, stage

    def forward(self, batch: Batch) -> Tensor:
        return self.stage.loss(batch)


def train_only(scorer: Scorer, parameters: Iterable[nn.Parameter]) -> None:
    """Freeze all else, and let the scorer skip the trunk's layers before the first trained one."""
    scorer.method.requires_grad_(False)
    for parameter in parameters:
        parameter.requires_grad_(True)
    trunk = trunk_layers(scorer.method)
    scorer.freeze_stem(
        next((place for place, layer in enumerate(trunk) if _learns(layer)), len(trunk))
    )


def _learns(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


class Stepper:
    """`compile` is None to try torch.compile, and to go on without it if it fails."""

    def __init__(
        self,
        scorer: Scorer,
        stage: Stage,
        *,
        compile: bool | None = False,
        save_memory: bool = False,
    ) -> None:
        self.method, self.stage, self.device = scorer.method, stage, scorer.faces.device
        self.parameters = [
            each for group in stage.optimizer.param_groups for each in group["params"]
        ]
        train_only(scorer, self.parameters)
        self._layers, stem = trunk_layers(self.method), scorer.stem
        trained = self._layers[stem.length :]
        rest: Layers = nn.Sequential(*(map(Recomputed, trained) if save_memory else trained))
        if compile is not False:
            rest = Compiled(rest, self.device.where, required=bool(compile))
        elif (
            self.device.where.type == "cpu"
            and stage.fixed_batch_norm
            and all(map(is_standard, trained))
        ):
            # No face's maps depend on another's, and small maps stay in the cache.
            rest = partial(in_parts, rest, size=scorer.batch)
        self._whole: Layers = lambda faces: rest(stem(faces))
        self._graphs = compile is not False and self.device.where.type == "cuda"
        self._loss: nn.Module = _Loss(self.method, stage)
        if distributed.world_size() > 1:
            self._loss = DistributedDataParallel(self._loss, find_unused_parameters=True)
        self.enter_training_mode()

    def _stretch(self, start: int, stop: int) -> Layers:
        if stop - start < len(self._layers):
            return nn.Sequential(*self._layers[start:stop])
        return lambda faces: distributed.shared_rows(self._whole, faces)

    def enter_training_mode(self) -> None:
        self.device.allow_tf32(True)
        self.method.train()
        for module in self.method.modules():
            if next(module.parameters(), None) is not None and not _learns(module):
                module.eval()
        if self.stage.fixed_batch_norm:
            for module in self.method.backbone.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()

    def __call__(self, batch: Batch, rate_factor: float = 1.0) -> Tensor:
        """Take a step and return its loss, still on the device so that the host does not wait."""
        optimizer = self.stage.optimizer
        optimizer.zero_grad()
        if self._graphs:
            torch.compiler.cudagraph_mark_step_begin()
        with self.device.autocast(), faster_trunk(self.method, self._stretch):
            loss = self._loss(batch)
        if not isinstance(loss, Tensor) or loss.dim() or not loss.requires_grad:
            raise MethodFailed(
                "A stage's loss must be one number that depends on the optimiser's parameters."
            )
        loss.backward()
        if self.stage.clip_value is not None:
            nn.utils.clip_grad_value_(self.parameters, self.stage.clip_value)
        rates = [group["lr"] for group in optimizer.param_groups]
        _set_rates(optimizer, [rate * rate_factor for rate in rates])
        optimizer.step()
        # A later stage may use this optimiser, and starts from the rates that the method gave it.
        _set_rates(optimizer, rates)
        return loss.detach()


def _set_rates(optimizer: torch.optim.Optimizer, rates: list[float]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
