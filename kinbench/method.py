"""The method contract. docs/adding-a-method.md walks through it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from kinbench.backbones.backbone import Backbone
from kinbench.data.samplers import Sampler
from kinbench.errors import MethodFailed
from kinbench.result import About

Selection = Literal["auc", "std", "accuracy", "last"]


class Config(BaseModel):
    """A method's settings, at its paper's values. `--set key=value` changes them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # The number of training steps in all, in place of the budget's.
    steps: NonNegativeInt | None = None


@dataclass(frozen=True)
class Range:
    """The numbers that `kinbench tune` may try for a setting: whole ones, if both ends are."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("A Range needs low < high, and with log=True also 0 < low.")


# For each setting, a Range or a list of values.
type Ranges = Mapping[str, Range | Sequence[Any]]


class TrainingInfo(NamedTuple):
    """How many of each the training pairs have, for sizing classifiers and schedules."""

    faces: int
    families: int
    groups: int


class Batch(NamedTuple):
    """For N pairs, `faces` holds the N first faces and then the N second ones."""

    faces: Tensor
    family: Tensor
    group: Tensor
    kin: Tensor


# One number, or named terms whose sum is minimised and which are logged one by one.
type Loss = Callable[[Batch], Tensor | Mapping[str, Tensor]]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A stretch of training. Only the optimisers' parameters learn; other modules are frozen.

    With a list of optimisers and a list of losses, each takes its step in turn on every batch.
    """

    sampler: Sampler
    optimizer: Optimizer | Sequence[Optimizer]
    loss: Loss | Sequence[Loss]
    paper_steps: int
    # The stage's part of a budget that is counted in faces.
    share: float = 1.0
    # Multiplies the learning rates. It is given the fraction of the stage that is done.
    schedule: Callable[[float], float] | None = None
    # After so many validations without a gain, the learning rates are multiplied by this factor.
    plateau: tuple[int, float] | None = None
    clip_value: float | None = None
    fixed_batch_norm: bool = False
    # How often the paper's schedule validates. Checkpoints are chosen in the last stage only.
    paper_validations: int = 20

    @property
    def optimizers(self) -> list[Optimizer]:
        return list(self.optimizer) if isinstance(self.optimizer, Sequence) else [self.optimizer]

    @property
    def turns(self) -> list[tuple[Loss, list[Optimizer]]]:
        """Each loss, with the optimisers that take a step on it."""
        if not isinstance(self.loss, Sequence):
            return [(self.loss, self.optimizers)]
        if len(self.loss) != len(self.optimizers):
            raise MethodFailed("A stage needs one loss, or one for each of its optimisers.")
        return [(loss, [own]) for loss, own in zip(self.loss, self.optimizers, strict=True)]


class Labels(NamedTuple):
    """A number for each training face. `group` is negative where a face has none."""

    family: Tensor
    person: Tensor
    group: Tensor


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A stage in closed form. `fit` gets the training faces' encodings, and their Labels."""

    fit: Callable[..., None]
    encode: Callable[[Tensor], Tensor]
    share: float = 1.0
    faces_per_person: int | None = None
    # Whether `fit` also gets the listed kin pairs, as N×2 numbers of the encodings' rows.
    with_pairs: bool = False


class Method(nn.Module):
    """Encodes one face, scores two encodings and declares how it trains.

    A subclass sets `about`, and overrides any of `encode`, `score` and `stages`. As it stands, a
    method scores a pair by the cosine of the backbone's embeddings, and does not train. Its
    settings are the fields of its inner class `Config`, and their values are in `self.config`.
    """

    about: ClassVar[About]
    Config: ClassVar[type[BaseModel]] = Config
    # Settings that the `quick` budget changes, and those that it changes again on random weights.
    quick: ClassVar[Mapping[str, Any]] = {}
    quick_from_scratch: ClassVar[Mapping[str, Any]] = {}
    # How many settings were tried on validation pairs to choose `quick`. Tables show it.
    quick_trials: ClassVar[int | None] = None
    # The first rule picks the run's checkpoint. Each further one gives a result of its own.
    selections: ClassVar[Sequence[Selection]] = ("auc",)
    # The rules under the `quick` budget, where they are not the paper's.
    quick_selections: ClassVar[Sequence[Selection]] = ()
    # What `kinbench tune` searches.
    ranges: ClassVar[Ranges] = {}

    def __init__(self, backbone: Backbone, config: Any, training: TrainingInfo) -> None:
        super().__init__()
        self.backbone = backbone
        self.config = config
        self.training_info = training

    @classmethod
    def needs_groups(cls, config: Any) -> bool:
        """Whether training reads `Batch.group` or `Labels.group`."""
        return False

    @classmethod
    def ensemble_size(cls, config: Any) -> int:
        """Above one, that many models train, each holding out a fold of the training families."""
        return 1

    def encode(self, faces: Tensor) -> Tensor:
        """One row for each RGB face in 0–255, N×3×H×W."""
        return self.backbone(faces).embedding

    def score(self, first: Tensor, second: Tensor) -> Tensor:
        """One number for each pair of encodings. Higher means kin."""
        return functional.cosine_similarity(first, second)

    def embedding(self, encodings: Tensor) -> Tensor:
        """The part of the encodings on which angles are measured."""
        return encodings.flatten(1)

    def stages(self) -> Iterable[Stage | Fit]:
        """The stages of training, in order. kinbench runs them, validates and keeps checkpoints."""
        return ()
