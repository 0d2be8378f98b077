"""Finds plugins: installed ones by entry point, others as `file.py:Class`."""

import ast
import importlib.util
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from kinbench import plugin_source
from kinbench.errors import BrokenPlugin, KinbenchError, unknown_name
from kinbench.files import digest_of

Kind = Literal["method", "protocol", "backbone"]


@dataclass(frozen=True)
class Listed:
    name: str
    package: str
    summary: str
    problem: str | None


def installed(kind: Kind) -> list[Listed]:
    """Describe the installed plugins from their source, without importing them (or torch)."""
    listed = []
    for name, entries in sorted(_entries(kind).items()):
        summary, problem = "", None
        try:
            summary = _summary(_only(kind, entries))
        except (KinbenchError, ImportError, SyntaxError, ValueError, OSError) as error:
            problem = str(error)
        listed.append(Listed(name, _package(entries[0]), summary, problem))
    return listed


def built_in(kind: Kind) -> list[str]:
    """The names that kinbench itself registers."""
    found = entry_points(group=f"kinbench.{kind}s")
    return [entry.name for entry in found if _package(entry) == "kinbench"]


def load[T](kind: Kind, reference: str, base: type[T]) -> tuple[str, type[T]]:
    """The name and class of a plugin."""
    file, _, class_name = reference.rpartition(":")
    if reference.endswith(".py"):
        raise KinbenchError(f"Name the class too: {reference}:ClassName.")
    entries = _entries(kind)
    if not file.endswith(".py") and reference not in entries:
        raise unknown_name(kind, reference, entries)
    try:
        if file:
            name, found = class_name, _from_file(Path(file).expanduser(), class_name)
        else:
            plugin_source.forget_stale()
            name, found = reference, _only(kind, entries[reference]).load()
    except KinbenchError:
        raise
    except (Exception, SystemExit) as error:
        raise BrokenPlugin(
            f"The {kind} '{reference}' could not be loaded: {type(error).__name__}: {error}"
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        parent = "torch.nn.Module" if kind == "backbone" else f"kinbench.{base.__name__}"
        raise BrokenPlugin(f"The {kind} '{reference}' must subclass {parent}.")
    plugin_source.activate(found)
    return name, found


def _entries(kind: Kind) -> dict[str, list[EntryPoint]]:
    by_name: dict[str, list[EntryPoint]] = {}
    for entry in entry_points(group=f"kinbench.{kind}s"):
        by_name.setdefault(entry.name, []).append(entry)
    return by_name


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _only(kind: Kind, entries: list[EntryPoint]) -> EntryPoint:
    if len(entries) > 1:
        owners = " and ".join(f"{_package(entry)} ({entry.value})" for entry in entries)
        raise BrokenPlugin(
            f"The {kind} name '{entries[0].name}' is claimed by {owners}. Rename or uninstall one."
        )
    return entries[0]


def _summary(entry: EntryPoint) -> str:
    package, *inner = entry.module.split(".")
    spec = importlib.util.find_spec(package)
    for part in inner:
        spec = spec and PathFinder.find_spec(part, spec.submodule_search_locations or [])
    if spec is None or spec.origin is None:
        raise ImportError(f"Its module {entry.module} is missing.")
    for node in ast.parse(Path(spec.origin).read_bytes(), spec.origin).body:
        if isinstance(node, ast.ClassDef) and node.name == entry.attr:
            return (ast.get_docstring(node) or "").partition("\n")[0]
    return ""


def _from_file(file: Path, class_name: str) -> Any:
    if not file.is_file():
        raise KinbenchError(f"There is no file {file}.")
    file = file.resolve()
    module = ModuleType(plugin_source.LONE_FILE_PREFIX + digest_of(str(file))[:12])
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    plugin_source.import_from(file.parent)
    exec(plugin_source.compiled(str(file)), vars(module))
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
    if class_name not in classes:
        raise unknown_name(f"class in {file.name}", class_name, classes)
    return classes[class_name]
