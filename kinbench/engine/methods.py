"""Turns a method's class, a budget and a user's settings into a method that is ready to train."""

from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from torch import nn

from kinbench import registry
from kinbench.backbones.backbone import Backbone
from kinbench.backbones.catalogue import BackboneSource
from kinbench.backbones.layers import memory_format
from kinbench.backbones.loading import load_backbone
from kinbench.data.samplers import TrainingSet
from kinbench.engine import checkpoints
from kinbench.engine.device import Device
from kinbench.engine.selection import RULES
from kinbench.engine.trainer import seed_torch
from kinbench.errors import BrokenPlugin, KinbenchError, invalid
from kinbench.method import Config, Method, TrainingInfo
from kinbench.result import About

# An ensemble's members have seeds this far apart.
MEMBER_SEEDS = 1000


def load_method(reference: str) -> tuple[str, type[Method]]:
    name, method = registry.load("method", reference, Method)
    if not isinstance(getattr(method, "about", None), About):
        raise BrokenPlugin(
            f"The method '{name}' needs `about = kinbench.About(paper=..., licence=..., "
            "extra_data=...)`."
        )
    if not (isinstance(method.Config, type) and issubclass(method.Config, Config)):
        raise BrokenPlugin(f"The Config of '{name}' must subclass kinbench.Config.")
    if not method.selections or {*method.selections, *method.quick_selections} - set(RULES):
        raise BrokenPlugin(f"The selections of '{name}' must be among: {', '.join(RULES)}.")
    return name, method


def quick_trials_of(method: type[Method]) -> int | None:
    """A baseline's count says nothing of what the author of a subclass tried."""
    owner = next(each for each in method.__mro__ if "quick_trials" in vars(each))
    packages = {each.__module__.partition(".")[0] for each in (owner, method)}
    return method.quick_trials if len(packages) == 1 else None


def about_of(method: type[Method]) -> About:
    first_line = (method.__doc__ or "").strip().partition("\n")[0]
    return method.about.model_copy(update={"summary": method.about.summary or first_line or None})


def configure(
    name: str, method: type[Method], settings: Mapping[str, Any], *, quick: bool, from_scratch: bool
) -> BaseModel:
    """The paper's settings, then the budget's, then those of `settings` that the method has."""
    values = (
        {**method.quick, **(method.quick_from_scratch if from_scratch else {})} if quick else {}
    )
    values |= {key: value for key, value in settings.items() if key in method.Config.model_fields}
    for key, field in method.Config.model_fields.items():
        if str(values.get(key, "")).lower() in ("none", "null") and NoneType in get_args(
            field.annotation
        ):
            values[key] = None
    try:
        return method.Config.model_validate(values)
    except ValidationError as error:
        raise invalid(f"A setting of '{name}'", error) from error


def training_info(training: TrainingSet) -> TrainingInfo:
    families, groups = (
        int(codes.max(initial=-1)) + 1 for codes in (training.family, training.group)
    )
    return TrainingInfo(len(training.names), families, groups)


class BackboneUse:
    """Notices whether a method ever runs a layer of its backbone, or of a copy of it."""

    def __init__(self) -> None:
        self.seen = False
        # How the backbone takes its pixels.
        self.pixels = ""

    def watch(self, backbone: Backbone) -> None:
        self.pixels = backbone.pixels.extra_repr()
        if self.seen:
            return

        def notice(*_: object) -> None:
            self.seen = True
            for hook in hooks:
                hook.remove()

        hooks = [layer.register_forward_pre_hook(notice) for layer in backbone.modules()]


def build(
    method: type[Method],
    config: BaseModel,
    source: BackboneSource,
    training: TrainingInfo,
    device: Device,
    seed: int,
    use: BackboneUse | None = None,
) -> Method:
    device.prepare()
    seed_torch(seed)
    backbone = load_backbone(source)
    if use:
        use.watch(backbone)
    built = method(backbone, config, training).to(device.where)
    for conv in (module for module in built.modules() if isinstance(module, nn.Conv2d)):
        if conv.kernel_size == (1, 1) and conv.stride != (1, 1) and conv.in_channels < 16:
            # Channels-last, this shape's backward pass corrupts the heap in torch 2.16 on AVX-512.
            conv.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        else:
            conv.to(memory_format=memory_format(device.where))
    return built


class Checkpoint:
    """A trained model's file, from which the model can be made any number of times."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._sections, self.description = checkpoints.load(file)

    def model(
        self,
        method: type[Method],
        config: BaseModel,
        source: BackboneSource,
        device: Device,
        seed: int,
        use: BackboneUse | None = None,
    ) -> Method:
        stored = self.description
        source = source.with_input(stored.get("channels"), stored.get("scaling"))
        built = build(method, config, source, TrainingInfo(**stored["training"]), device, seed, use)
        try:
            built.load_state_dict(self._sections.get("model", {}))
        except RuntimeError as error:
            raise KinbenchError(
                f"{self.file} does not fit the method as it is now. {error}"
            ) from error
        return built
