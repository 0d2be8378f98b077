"""The result of a run, as in result.json. Rates are fractions; docs/results.md has the keys."""

import json
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from kinbench.errors import KinbenchError, invalid

SCHEMA_VERSION = 2
MAX_JSON_BYTES = 64 * 2**20
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
ViewName = Literal["published", "controlled"]
VIEWS: tuple[ViewName, ...] = ("published", "controlled")


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    # Jupyter calls these two. Tables are a layer above results, so they are found by name.
    def _repr_html_(self) -> str | None:
        return import_module("kinbench.report.notebook").html_of(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(import_module("kinbench.report.notebook").text_of(self))


class About(Record):
    """What every method must say of itself."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    paper: Text
    licence: Text
    # Data that it learnt from beyond the backbone's and the protocol's, or "none".
    extra_data: Text
    # Roughly its training time as a multiple of teamcnu's. Cheaper methods run first.
    cost: float = 1.0
    # One line on what it does. By default it is the first line of the class's docstring.
    summary: Text | None = None
    # The web addresses of its paper and of its authors' code, and the paper's BibTeX entry.
    url: Text | None = None
    source: Text | None = None
    bibtex: Text | None = None


class Estimate(Record):
    """A value with its 95% interval. Whatever is undefined is None, and `reason` says why."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None


class Cell(Record):
    pairs: int
    kin_pairs: int
    families: int
    effective_families: float
    too_few_families: bool
    accuracy: Estimate
    fmr: Estimate
    fnmr: Estimate
    auc: Estimate
    tar_at_far_1: Estimate
    tar_at_far_10: Estimate


class Group(Cell):
    by_relation: dict[str, Cell] = {}


class NoiseFloor(Record):
    """The std that an equally accurate, perfectly fair method would show on these families."""

    groups: list[str] = []
    observed: float | None = None
    expected: float | None = None
    limit: float | None = None
    exceeded: bool | None = None
    reason: str | None = None


class Fairness(Record):
    worst_group: str | None = None
    worst_accuracy: Estimate
    fmr_gap: Estimate
    fnmr_gap: Estimate
    equalized_odds_difference: Estimate
    skewed_error_ratio: Estimate
    inequity_rate: Estimate
    garbe: Estimate
    # Among the groups with enough families. Version 1 judged the std, and had the last value.
    verdict: Literal["gap", "small", "undecided", "no detectable gap"] | None = None
    # The larger of the FMR and FNMR gaps among those groups. A fairer method has a smaller one.
    gap: Estimate | None = None
    # The verdict, with the groups and rates behind it, in one sentence.
    explanation: str | None = None
    verdict_floor: NoiseFloor


class Control(Record):
    accuracy: Estimate


class Mitigation(Record):
    uses_group_at_test_time: Literal[True] = True
    accuracy: Estimate
    accuracy_change: Estimate
    equalized_odds_difference: Estimate
    groups_left_alone: list[str]


class Search(Record):
    """Means over probes. `rank_k` is the share that have a relative among the first k faces."""

    probes: int
    too_few_families: bool
    map: Estimate
    rank_1: Estimate
    rank_5: Estimate
    rank_10: Estimate


class Retrieval(Search):
    by_group: dict[str, Search]
    # The mAP of a rule that puts the probe's own group first and is otherwise blind.
    same_group_map: float


class View(Cell):
    construction: Literal["listed", "permuted", "matched"]
    # The mean of `fold_thresholds`.
    threshold: float | None
    fold_thresholds: list[float]
    group_std: Estimate
    noise_floor: NoiseFloor
    fairness: Fairness
    by_relation: dict[str, Cell]
    by_group: dict[str, Group]
    by_subset: dict[str, Cell]
    controls: dict[str, Control] = {}
    # Listed kin pairs that this view lacks, by cause.
    left_out: dict[str, int] = {}
    equalized_odds: Mitigation | None = None
    # Only where the test list pairs every probe with every face of a gallery.
    retrieval: Retrieval | None = None

    @property
    def strongest_control(self) -> tuple[str, Estimate] | None:
        scored = [
            (name, each.accuracy)
            for name, each in self.controls.items()
            if each.accuracy.value is not None
        ]
        return max(scored, key=lambda control: control[1].value or 0, default=None)


class Views(Record):
    published: View
    controlled: View

    def __getitem__(self, name: str) -> View:
        return getattr(self, name)

    @property
    def main(self) -> ViewName:
        """The view to judge by: the controlled one, unless the lists leave it no pairs."""
        return "controlled" if self.controlled.pairs else "published"


class Angles(Record):
    """In degrees, with the family as the class."""

    intra: Estimate
    inter: Estimate
    families: int
    note: str | None = None


class AngleStd(Record):
    intra: float | None = None
    inter: float | None = None


class LogLine(Record):
    """One validation on the selection pairs. Step 0 is the untrained method."""

    fold: int = 0
    member: int = 0
    stage: int
    step: int
    faces: int
    seconds: float
    # The mean since the last validation, and the same of each term that has a name.
    loss: float | None
    terms: dict[str, float] = {}
    auc: float
    accuracy: float
    group_std: float | None


class Training(Record):
    """Means over folds and ensemble members, but for `seconds`, which is their sum."""

    selection: str
    selected_step: float
    # How many of the models, one for each fold and member, were selected untrained.
    untrained_models: int = 0
    steps: float
    faces: float
    seconds: float
    validation_auc: float
    untrained_validation_auc: float


class ListRecord(Record):
    file: str
    blob: str
    official: bool


class Provenance(Record):
    command: str
    versions: dict[str, str]
    lists: dict[str, ListRecord] = {}
    lists_digest: str | None = None
    # With --from, that of the lists that trained the model.
    training_lists_digest: str | None = None
    faces_digest: str | None = None
    method_digest: str | None = None
    weights_sha256: str | None = None
    detector_sha256: str | None = None
    align: str | None = None
    # The size, channel order and scaling in which the backbone took the faces.
    pixels_used: str | None = None
    method_reference: str | None = None
    backbone_reference: str | None = None
    config: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    seed: int | None = None
    device: str | None = None
    precision: str | None = None
    processes: int = 1
    key: str | None = None
    # The whole RunSpec. Results of version 1, and those of `kinbench score`, have none.
    spec: dict[str, Any] | None = None


class Result(Record):
    schema_version: int = SCHEMA_VERSION
    method: str
    protocol: str
    protocol_version: int | None = None
    official_lists: bool = False
    synthetic: bool = False
    backbone: str | None = None
    budget: str | None = None
    seed: int | None = None
    # The protocol that trained the model, where it is not the one that tested it.
    trained_on: str | None = None
    # If so, `backbone` and `about.extra_data` are the author's own word.
    scored_outside: bool = False
    about: About | None = None
    # How many settings were tried on validation pairs to choose these, if that is known.
    trials: int | None = None
    # If so, every figure is of the validation pairs, at their own threshold.
    validation_only: bool = False
    # What the protocol has to say of these figures, such as that races are model-labelled.
    notes: list[str] = []
    # The columns whose values are the groups in `views`, if --by chose any.
    grouped_by: list[str] = []
    views: Views
    angles: dict[str, Angles] = {}
    angle_std: AngleStd = Field(default_factory=AngleStd)
    faces: dict[str, int] = {}
    dropped_pairs: int = 0
    training: Training | None = None
    provenance: Provenance
    # Where the run is. It is not stored, so that folders can move.
    folder: Path | None = None

    @property
    def standing(self) -> str:
        """The mark that goes wherever these figures appear."""
        lists = standing(self.synthetic, self.official_lists)
        marks = ["scored outside"] * self.scored_outside + [
            "validation only"
        ] * self.validation_only
        return ", ".join([lists, *marks])

    @property
    def untrained_won(self) -> bool:
        """Whether every selected checkpoint is from before training."""
        return bool(self.training and not self.training.selected_step)

    @property
    def may_vary_by_seed(self) -> bool:
        """An untrained method on given weights has nothing to draw."""
        return bool(self.training or not self.provenance.weights_sha256)

    @property
    def must_vary_by_seed(self) -> bool:
        return self.may_vary_by_seed and not self.untrained_won

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read a run's folder or its result.json."""
        file = Path(path) / "result.json" if Path(path).is_dir() else Path(path)
        return read_record(cls, file, SCHEMA_VERSION).model_copy(update={"folder": file.parent})

    def stored_json(self) -> str:
        text = self.model_dump_json(indent=1, exclude={"folder"}) + "\n"
        if len(text.encode()) > MAX_JSON_BYTES:
            raise KinbenchError(
                f"The result would pass the limit of {MAX_JSON_BYTES // 2**20} MiB."
            )
        return text


def standing(synthetic: bool, official_lists: bool) -> str:
    return "synthetic" if synthetic else "official lists" if official_lists else "custom lists"


def require_version(path: Path, stored: Mapping[str, Any], newest: int) -> None:
    version = stored.get("schema_version")
    if not isinstance(version, int):
        raise KinbenchError(f"{path} has no format version, so kinbench did not write it.")
    if version > newest:
        raise KinbenchError(f"{path} has format version {version}, from a later kinbench. Upgrade.")


def read_record[R: Record](model: type[R], file: Path, newest: int) -> R:
    if not file.is_file():
        raise KinbenchError(f"There is no {file}. Name the folder of a finished run.")
    if file.stat().st_size > MAX_JSON_BYTES:
        raise KinbenchError(f"{file} is larger than the limit of {MAX_JSON_BYTES // 2**20} MiB.")
    try:
        stored = json.loads(file.read_bytes())
        require_version(file, stored if isinstance(stored, dict) else {}, newest)
        return model.model_validate(stored)
    except ValidationError as error:
        raise invalid(file, error) from error
    except (ValueError, RecursionError) as error:
        raise KinbenchError(f"{file} is not valid JSON: {error}.") from error
