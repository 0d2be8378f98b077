"""A benchmark suite for fair facial kinship verification.

These names are the public API. Each is imported on first use, so that only training loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kinbench import data as data

# Python binds a subpackage to its parent on the first import only. That is done and undone here,
# so that `kinbench.leaderboard` stays the function.
import_module("kinbench.leaderboard")
del globals()["leaderboard"]

_HOMES = {
    "api.audit": ("audit",),
    "api.leaderboard": ("submit", "verify", "leaderboard"),
    "api.check": ("check",),
    "api.compare": ("compare",),
    "api.export": ("metric_frame", "read_scores"),
    "api.listing": ("list",),
    "api.new": ("new",),
    "api.run": ("run", "RunsFailed"),
    "api.score": ("score",),
    "backbones.backbone": ("Backbone", "Features"),
    "backbones.loading": ("load_backbone",),
    "data.controlled": ("with_non_kin",),
    "data.delimited": ("read_table",),
    "data.pairs": ("pair_table",),
    "data.readers": ("read_pairs",),
    "data.root": ("DataRoot",),
    "errors": ("KinbenchError",),
    "files": ("cache_folder", "file_digest"),
    "method": ("Batch", "Config", "Fit", "Labels", "Method", "Stage", "TrainingInfo"),
    "protocol": ("Protocol", "Split", "family_folds", "rotate_folds"),
    "result": ("About", "Result"),
    "data.samplers": ("Draw", "KinPairs", "PersonPairs", "Sampler", "SingleFaces", "TrainingSet"),
    "data.protocol_file": ("Spec",),
}

if TYPE_CHECKING:
    from kinbench.api.audit import audit
    from kinbench.api.check import check
    from kinbench.api.compare import compare
    from kinbench.api.export import metric_frame, read_scores
    from kinbench.api.leaderboard import leaderboard, submit, verify
    from kinbench.api.listing import list
    from kinbench.api.new import new
    from kinbench.api.run import RunsFailed, run
    from kinbench.api.score import score
    from kinbench.backbones.backbone import Backbone, Features
    from kinbench.backbones.loading import load_backbone
    from kinbench.data.controlled import with_non_kin
    from kinbench.data.delimited import read_table
    from kinbench.data.pairs import pair_table
    from kinbench.data.protocol_file import Spec
    from kinbench.data.readers import read_pairs
    from kinbench.data.root import DataRoot
    from kinbench.data.samplers import (
        Draw,
        KinPairs,
        PersonPairs,
        Sampler,
        SingleFaces,
        TrainingSet,
    )
    from kinbench.errors import KinbenchError
    from kinbench.files import cache_folder, file_digest
    from kinbench.method import Batch, Config, Fit, Labels, Method, Stage, TrainingInfo
    from kinbench.protocol import Protocol, Split, family_folds, rotate_folds
    from kinbench.result import About, Result


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("kinbench")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"kinbench.{home}"), name)
    raise AttributeError(f"module 'kinbench' has no attribute '{name}'")


def __dir__() -> tuple[str, ...]:
    return ("data", *(name for names in _HOMES.values() for name in names))
