"""Errors that a user can mend, and the phrases that they share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class KinbenchError(Exception):
    """A mistake in the input. The message names the cause and the cure."""


class NotApplicable(KinbenchError):
    """A method needs something that the protocol or the backbone does not have."""


class BrokenPlugin(KinbenchError):
    """A plugin cannot be loaded, or does not declare what it must."""


class MethodFailed(Exception):
    """A method diverged, ran out of memory or broke its contract."""


class Pruned(MethodFailed):
    """A trial of a study was stopped early. `curve` has its AUC at each validation."""

    def __init__(self, curve: list[float]) -> None:
        super().__init__("It fell behind the other trials.")
        self.curve = curve


def unknown_name(kind: str, name: str, known: Iterable[str]) -> KinbenchError:
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return KinbenchError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(names)}.")


def examples(items: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def invalid(subject: object, error: ValidationError) -> KinbenchError:
    faults = [
        ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
        for fault in error.errors()
    ]
    return KinbenchError(f"{subject} is not valid. {examples(faults, 3)}.")
