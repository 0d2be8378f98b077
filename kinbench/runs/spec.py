"""The one description of a run. Its key, its command and its place in a ranking derive from it.

To add an option, add a field to `RunOptions` with the marks that apply, add its flag to
cli/run.py, and read it where it is needed.
"""

from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from kinbench.backbones.catalogue import Channels, Scaling
from kinbench.data.store import Align
from kinbench.errors import invalid, unknown_name
from kinbench.files import digest_of, slug
from kinbench.runs.command import command_line, setting_words


class Mark(Enum):
    # The field is in the command that repeats the run.
    COMMAND = auto()
    # Runs that differ in it have different folders.
    KEY = auto()
    # Runs that differ in it are not pooled as seeds of one row.
    ROW = auto()
    # Runs that differ in it are not ranked together.
    RANKING = auto()


COMMAND, KEY, ROW, RANKING = Mark
# A name, or a path. What it names is in the key, and its spelling is not.
Reference = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v)]
_FLAGS = {"from_run": "from", "settings": "set", "columns": "column"}
_PATHS = ("protocol", "method", "backbone", "detector", "settings", "config", "outside_flags")


class RunOptions(BaseModel):
    """What a user chooses. `kinbench run --help` describes each option."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    protocol: Annotated[Reference, COMMAND] = "demo"
    data: Annotated[Reference | None, COMMAND] = None
    backbone: Annotated[Reference | None, COMMAND] = None
    channels: Annotated[Channels | None, COMMAND, KEY] = None
    scaling: Annotated[Scaling | None, COMMAND, KEY] = None
    detector: Annotated[Reference | None, COMMAND] = None
    align: Annotated[Align, COMMAND, KEY, RANKING] = "auto"
    drop_missing: Annotated[bool, COMMAND] = False
    columns: Annotated[dict[str, str], COMMAND, BeforeValidator(lambda v: v or {})] = {}
    budget: Annotated[Literal["quick", "paper"], COMMAND, KEY, RANKING] = "quick"
    settings: Annotated[dict[str, Any], COMMAND, BeforeValidator(lambda v: v or {})] = {}
    trials: Annotated[PositiveInt | None, COMMAND, KEY, ROW] = None
    validation_only: Annotated[bool, COMMAND, KEY, RANKING] = False
    from_run: Annotated[Reference | None, COMMAND] = None
    device: Annotated[str, COMMAND, Field(pattern=r"^(auto|cpu|mps|cuda)(:\d+)?$")] = "auto"
    precision: Annotated[Literal["auto", "float32", "bfloat16"], COMMAND, KEY, RANKING] = "auto"
    compile: Annotated[bool | None, COMMAND, KEY] = None
    save_memory: Annotated[bool, COMMAND] = False
    checkpoint_seconds: float = 120
    out: Reference = "runs"

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        for name, value in given.items():
            if name not in cls.model_fields:
                raise unknown_name("option", name, cls.model_fields)
            choices = get_args(cls.model_fields[name].annotation)
            if choices and isinstance(choices[0], str) and value not in choices:
                raise unknown_name(name, str(value), choices)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise invalid("An option", error) from error


class RunSpec(RunOptions):
    """One method and seed: the options with their defaults settled, and what they name."""

    model_config = ConfigDict(extra="ignore")

    method: Annotated[str, COMMAND]
    seed: Annotated[int, COMMAND, KEY]
    # The rule that picks the checkpoint, if it is not the method's first. Rules share a folder.
    selection: Annotated[str | None, ROW] = None

    method_name: Annotated[str, KEY]
    method_digest: Annotated[str | None, KEY, ROW] = None
    config: Annotated[dict[str, Any], KEY, ROW]
    # The key sees `config` as an entry shows it, without folders. This covers the folders.
    config_digest: Annotated[str | None, KEY] = None
    steps: Annotated[int | None, RANKING] = None

    protocol_name: Annotated[str, KEY, RANKING]
    protocol_version: Annotated[int | None, KEY, RANKING]
    controlled_version: Annotated[int, KEY, RANKING] = 1
    official_lists: Annotated[bool, KEY, RANKING]
    synthetic: Annotated[bool, KEY, RANKING]
    lists_digest: Annotated[str | None, KEY, RANKING]
    faces_digest: Annotated[str | None, KEY, RANKING] = None
    names_digest: Annotated[str | None, KEY] = None
    dropped_pairs: Annotated[int, KEY] = 0
    face_size: Annotated[int | None, KEY, RANKING] = None
    quick_faces: Annotated[int | None, KEY, RANKING] = None

    backbone_name: Annotated[str | None, KEY]
    weights_sha256: Annotated[str | None, KEY]
    detector_identity: Annotated[str | None, KEY] = None

    # Of kinbench's own code and the protocol's.
    harness_digest: Annotated[str | None, KEY] = None
    torch_version: Annotated[str | None, KEY] = None
    device_type: Annotated[str | None, KEY] = None
    processes: Annotated[int, KEY] = 1

    # With --from: the run that trained the model, and a digest of its checkpoints.
    source: RunSpec | None = None
    source_digest: Annotated[str | None, KEY] = None

    # For a trial: the folder of its study, whose other trials decide whether it is pruned.
    study: str | None = None
    # For scores made elsewhere: the flags of `kinbench score`. `source_digest` covers the scores.
    scored_outside: Annotated[bool, KEY, RANKING] = False
    outside_flags: dict[str, Any] = {}

    # Known once the run has ended. None where the method ran no layer of the backbone, and where
    # no face needed aligning.
    weights_used: Annotated[str | None, RANKING] = None
    pixels_used: Annotated[str | None, RANKING] = None
    detector_sha256: Annotated[str | None, RANKING] = None

    def marked(self, mark: Mark) -> dict[str, Any]:
        fields = type(self).model_fields.items()
        found = {name: getattr(self, name) for name, field in fields if mark in field.metadata}
        if self.source and mark in (ROW, RANKING):
            found |= {f"training_{name}": each for name, each in self.source.marked(mark).items()}
        return found

    @property
    def key(self) -> str:
        """It leaves out defaults, so that a new field does not change the key of a stored run."""
        fields = type(self).model_fields
        own = {
            name: each for name, each in self.marked(KEY).items() if each != fields[name].default
        }
        return digest_of(own | {"config": _file_name(self.config)})

    @property
    def conditions(self) -> str:
        """A digest of all that runs must share to be ranked together."""
        return digest_of(self.marked(RANKING))

    @property
    def variant(self) -> str:
        """A digest of all that runs in one ranking must share to be pooled."""
        return digest_of(self.marked(ROW))

    @property
    def name(self) -> str:
        return self.method_name + self._at_selection

    @property
    def _at_selection(self) -> str:
        return f"@{self.selection}" if self.selection else ""

    @property
    def _subfolder(self) -> str:
        return f"best-{self.selection}" if self.selection and not self.source else ""

    @property
    def folder(self) -> Path:
        run = f"{slug(self.method_name)}-seed{self.seed}-{self.key[:10]}"
        # So that a pattern such as `teamcnu-seed*` finds only the runs that were tested.
        run = f"validation-{run}" if self.validation_only else run
        return Path(self.out).expanduser() / slug(self.protocol_name) / run / self._subfolder

    @property
    def command(self) -> str:
        if self.scored_outside:
            lists = {
                "protocol": self.protocol,
                "data": self.data,
                "drop-missing": self.drop_missing,
            }
            return command_line("score", lists | self.outside_flags)
        values = self.marked(COMMAND)
        values |= {"method": self.method + self._at_selection, "no_compile": self.compile is False}
        values |= {name: setting_words(values[name]) for name in ("settings", "columns")}
        values["align"] = self.align != "auto" and self.align
        if self.source:
            values |= dict.fromkeys(
                ("seed", "budget", "settings", "trials", "precision", "channels", "scaling")
            )
        order = dict.fromkeys(["protocol", "method", *values])
        flags = {_FLAGS.get(name, name.replace("_", "-")): values[name] for name in order}
        return command_line("run", flags, self.processes)

    @property
    def command_with_training(self) -> str:
        """For a reader who lacks the run that `--from` named, and must train it first."""
        if not (source := self.source):
            return self.command
        out = f"runs/source-{source.key[:6]}"
        trained = Path(out, slug(source.protocol_name), "*", source._subfolder).as_posix()
        evaluation = self.model_copy(update={"from_run": None}).command
        return f"{source.command} --out {out}\n{evaluation} --from {trained}"

    def without_paths(self) -> RunSpec:
        """For publishing: files keep their names and lose their folders."""
        cleaned = {name: _file_name(getattr(self, name)) for name in _PATHS}
        local = {"data": None, "from_run": None, "out": "runs"}
        source = self.source and self.source.without_paths()
        return self.model_copy(update=cleaned | local | {"source": source})


def _file_name(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _file_name(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_file_name(item) for item in value]
    is_path = isinstance(value, str) and (value.startswith("~") or PureWindowsPath(value).root)
    return PureWindowsPath(value).name if is_path else value


def absolute(reference: str) -> str:
    """A reference to a file, spelt so that it works from any folder. Names stay as they are."""
    file = reference.rpartition(":")[0] if ".py:" in reference else reference
    path = Path(file).expanduser()
    weights = (path.glob(pattern) for pattern in ("*.onnx", "*/*.onnx", "*.safetensors"))
    is_path = path.exists() and (
        bool(path.suffix) or "/" in file or file in ("..", ".") or any(map(any, weights))
    )
    return str(path.absolute()) + reference[len(file) :] if is_path else reference
