"""Runs a job, and turns whatever goes wrong in it into one message."""

import traceback
from collections.abc import Iterable
from contextlib import suppress

import torch
from pydantic import BaseModel

from kinbench import plugin_source
from kinbench.engine import distributed
from kinbench.errors import KinbenchError, MethodFailed, NotApplicable, Pruned
from kinbench.files import write_text
from kinbench.progress import say
from kinbench.result import Result
from kinbench.runs.finish import finish, is_finished
from kinbench.runs.folds import run_fold
from kinbench.runs.job import Job
from kinbench.runs.spec import RunSpec

_BATCH_SETTINGS = ("pairs", "kin_pairs", "faces", "batch_size")


class Failure(BaseModel, frozen=True):
    method: str
    message: str
    # Whether the cause is in the user's input and not in the method.
    mistake: bool = False
    # Whether the method needs something that the backbone lacks.
    unsuitable: bool = False
    # Whether the cause, such as a full disk or a killed job, may be gone at the next try.
    resumable: bool = False
    # For a trial that was stopped early: its AUC at each validation.
    pruned_curve: tuple[float, ...] = ()


def execute(job: Job, folds: Iterable[int]) -> list[Result] | Failure:
    done = distributed.from_leader(lambda: is_finished(job))
    if not done:
        # Unreadable images are no method's fault, and stop the whole command.
        job.session.faces(training=job.trains)
    if distributed.rank() == 0:
        state = "finished already in" if done else "writing to"
        say(f"{job.spec.name}, seed {job.spec.seed}: {state} {job.spec.folder}")
    try:
        with plugin_source.pinned(job.sources):
            plugin_source.activate(job.method)
            for fold in () if done else folds:
                run_fold(job, fold)
        return distributed.from_leader(lambda: finish(job))
    except Exception as error:
        if distributed.world_size() > 1:
            raise  # The other processes may be waiting on this one.
        return Failure(
            method=job.spec.name,
            message=explain(job, error),
            mistake=isinstance(error, KinbenchError),
            unsuitable=isinstance(error, NotApplicable),
            resumable=isinstance(error, OSError),
            pruned_curve=tuple(error.curve) if isinstance(error, Pruned) else (),
        )


def execute_planned(spec_json: str, fold: int) -> Failure | None:
    """In a worker."""
    spec = RunSpec.model_validate_json(spec_json)
    try:
        outcome = execute(Job.of(spec), [fold])
    except KinbenchError as error:
        return Failure(method=spec.name, message=str(error), mistake=True, resumable=True)
    return outcome if isinstance(outcome, Failure) else None


def explain(job: Job, error: Exception) -> str:
    if isinstance(error, KinbenchError | MethodFailed):
        return str(error)
    if "empty parameter list" in str(error):
        return "It has nothing to train. An ONNX backbone that runs frozen has no parameters."
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        phrase in str(error) for phrase in ("out of memory", "can't allocate memory")
    ):
        config = job.config.model_dump()
        halved = [
            f"--set {key}={max(config[key] // 2, 2)}" for key in _BATCH_SETTINGS if key in config
        ]
        how = f"({halved[0]})" if halved else "or backbone"
        return f"Out of memory. Use a smaller batch {how}, --save-memory, or torchrun on more GPUs."
    if isinstance(error, OSError) and (error.errno or "written" in str(error)):
        return f"{error}. Once that is mended, the same command resumes the run."
    with suppress(OSError):
        write_text(job.spec.folder / "error.txt", "".join(traceback.format_exception(error)))
    return f"{type(error).__name__}: {error} (the traceback is in {job.spec.folder / 'error.txt'})"
