"""Pair tables and faces. `check`, `lists` and `prepare` are the `kinbench data` commands."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("check", "lists", "prepare"):
        raise AttributeError(f"module 'kinbench.data' has no attribute '{name}'")
    return getattr(import_module("kinbench.api.data"), name)
