"""A study: the trials of one search over a method's settings, kept in study.json."""

import shlex
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import computed_field

from kinbench.backbones.catalogue import is_plugin_file, refuse_plugin_file
from kinbench.errors import KinbenchError
from kinbench.files import write_text
from kinbench.result import Record, read_record
from kinbench.runs.spec import RunSpec

STUDY, STUDY_VERSION = "study.json", 1
_OF_THE_LISTS = ("data", "drop_missing", "columns")
_OF_THE_BACKBONE = ("channels", "scaling", "detector")


class Trial(Record):
    number: int
    settings: dict[str, Any]
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    # The AUC in the controlled view of the validation pairs.
    validation: float | None = None
    # The AUC on the selection pairs at each validation during training.
    curve: list[float] = []
    seconds: float = 0
    problem: str | None = None


class Study(Record):
    schema_version: int = STUDY_VERSION
    trials: list[Trial] = []
    # What every trial shares, and the families and images whose scores chose the settings.
    spec: RunSpec
    seen: dict[str, list[str]]
    folder: Path

    @computed_field  # type: ignore[prop-decorator]
    @property
    def best(self) -> Trial | None:
        """Where the untrained model won several trials, the one whose training came closest."""
        complete = [each for each in self.trials if each.validation is not None]
        return max(
            complete, key=lambda each: (each.validation, max(each.curve, default=0)), default=None
        )

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read a study's folder or its study.json."""
        path = Path(path).expanduser()
        file = path if path.is_file() else path / STUDY
        if not file.is_file():
            raise KinbenchError(f"There is no {file}. Name the folder that `kinbench tune` wrote.")
        return read_record(cls, file, STUDY_VERSION).model_copy(update={"folder": file.parent})

    def save(self) -> None:
        write_text(self.folder / STUDY, self.model_dump_json(indent=1) + "\n")

    @property
    def command(self) -> str:
        """That which tests the best settings."""
        words = ["kinbench", "run", "--tuned", str(self.folder)]
        for name in ("protocol", "method", "backbone"):
            if is_plugin_file(reference := getattr(self.spec, name) or ""):
                words += [f"--{name}", reference]
        return shlex.join(words)

    def methods(self, given: list[str]) -> list[str]:
        """Variants of a method may share its search, so others than the study's are allowed."""
        return given or [self._own("method")]

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The given options, with the best settings and the study's own for those left out."""
        if not self.best:
            raise KinbenchError(f"{self.folder} has no finished trial. Repeat `kinbench tune`.")
        given = {name: value for name, value in given.items() if value}
        own = self.spec.model_dump(include={"align", "budget"})
        for name, its_own in {"protocol": _OF_THE_LISTS, "backbone": _OF_THE_BACKBONE}.items():
            own[name] = str(given.get(name) or self._own(name))
            if own[name] == getattr(self.spec, name):
                own |= self.spec.model_dump(include=set(its_own))
        settings = self.spec.settings | self.best.settings | given.get("settings", {})
        # The first trial has the method's defaults, which may come from a search of their own.
        trials = (self.spec.trials or 1) + len(self.trials) - 1 + given.get("trials", 0)
        return own | given | {"settings": settings, "trials": trials}

    def _own(self, name: str) -> str:
        refuse_plugin_file(reference := getattr(self.spec, name) or "", "study", name)
        return reference
