"""What a user may choose about a run."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kinbench.data.store import Align
from kinbench.errors import unknown_name

CHOICES = {
    "budget": ("quick", "paper"),
    "align": ("auto", "always", "never"),
    "precision": ("auto", "float32", "bfloat16"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    protocol: str = "demo"
    data: str | Path | None = None
    backbone: str | None = None
    detector: str | None = None
    align: Align = "auto"
    budget: str = "quick"
    settings: Mapping[str, Any] = field(default_factory=dict)
    from_run: str | Path | None = None
    drop_missing: bool = False
    device: str = "auto"
    precision: str = "auto"
    compile: bool | None = None
    checkpoint_seconds: float = 120
    out: str | Path = "runs"

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            if getattr(self, name) not in allowed:
                raise unknown_name(name, str(getattr(self, name)), allowed)


def command_line(name: str, flags: Mapping[str, object]) -> str:
    """A shell command. None and False are left out, True is a bare flag, and a list repeats it."""
    words = ["kinbench", name]
    for flag, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                words += [f"--{flag}"] if value is True else [f"--{flag}", str(value)]
    return shlex.join(words)


def setting_words(settings: Mapping[str, Any]) -> list[str]:
    """What `--set` takes to give these settings."""
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in sorted(settings.items())
    ]
