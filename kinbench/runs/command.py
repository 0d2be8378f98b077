"""Spells out the command that repeats a run."""

import json
import shlex
from collections.abc import Mapping
from typing import Any


def command_line(name: str, flags: Mapping[str, object], processes: int = 1) -> str:
    """A shell command. None and False are left out, True is a bare flag, and a list repeats it."""
    launcher = ["torchrun", "--nproc-per-node", str(processes), "-m"] if processes > 1 else []
    words = [*launcher, "kinbench", name]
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
