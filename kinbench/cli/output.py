"""What commands print on stdout."""

import json
from typing import Any

from kinbench.progress import printable


def print_line(text: object) -> None:
    print(printable(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, allow_nan=False, default=lambda m: m.model_dump(mode="json")))


def print_check(subject: object, problem: str | None, remark: str = "") -> None:
    print_line(f"FAIL {subject}: {problem}" if problem else f"ok   {subject}{remark}")
