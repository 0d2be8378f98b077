"""One optimisation step of a stage, on the fast path."""

from collections.abc import Iterable, Mapping
from functools import partial, reduce

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from kinbench.engine import distributed
from kinbench.engine.frozen import in_parts, is_standard
from kinbench.engine.scoring import Scorer
from kinbench.engine.trunk import Compiled, Layers, Recomputed, faster_trunk, trunk_layers
from kinbench.errors import MethodFailed
from kinbench.method import Batch, Loss, Method, Stage

# The name of a loss that has no terms.
TOTAL = "loss"


class _Loss(nn.Module):
    """DDP needs the loss to be a module's forward pass."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method

    def forward(self, loss: Loss, batch: Batch) -> Tensor | Mapping[str, Tensor]:
        return loss(batch)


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
        train_only(scorer, _parameters_of(stage.optimizers))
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
        self._loss: nn.Module = _Loss(self.method)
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

    def __call__(self, batch: Batch, rate_factor: float = 1.0) -> dict[str, Tensor]:
        """Take a step. Its loss's terms are still on the device, so that the host does not wait."""
        terms: dict[str, Tensor] = {}
        for number, (loss, optimizers) in enumerate(turns := self.stage.turns, 1):
            unnamed = f"{TOTAL} {number}" if len(turns) > 1 else TOTAL
            for name, term in self._turn(loss, optimizers, batch, rate_factor, unnamed).items():
                terms[f"{name} {number}" if name in terms else name] = term
        return terms

    def _turn(
        self, loss: Loss, optimizers: list[Optimizer], batch: Batch, factor: float, unnamed: str
    ) -> dict[str, Tensor]:
        for optimizer in optimizers:
            optimizer.zero_grad()
        if self._graphs:
            torch.compiler.cudagraph_mark_step_begin()
        with self.device.autocast(), faster_trunk(self.method, self._stretch):
            found = self._loss(loss, batch)
        terms = dict(found) if isinstance(found, Mapping) else {unnamed: found}
        numbers = terms and all(torch.is_tensor(each) and not each.dim() for each in terms.values())
        if not numbers or not (total := reduce(torch.add, terms.values())).requires_grad:
            raise MethodFailed(
                "A stage's loss must be one number that depends on the optimiser's parameters, or "
                "a dictionary of such numbers."
            )
        total.backward()
        if self.stage.clip_value is not None:
            nn.utils.clip_grad_value_(_parameters_of(optimizers), self.stage.clip_value)
        for optimizer in optimizers:
            rates = [group["lr"] for group in optimizer.param_groups]
            _set_rates(optimizer, [rate * factor for rate in rates])
            optimizer.step()
            # A later stage may use this optimiser, and starts from the rates that it was given.
            _set_rates(optimizer, rates)
        return {str(name): term.detach().float() for name, term in terms.items()}


def _parameters_of(optimizers: list[Optimizer]) -> list[nn.Parameter]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return [parameter for group in groups for parameter in group["params"]]


def _set_rates(optimizer: Optimizer, rates: list[float]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
