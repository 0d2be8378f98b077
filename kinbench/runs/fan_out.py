"""Spreads methods × seeds × folds over local GPUs or a SLURM array, through submitit."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
import torch

from kinbench.errors import KinbenchError
from kinbench.progress import say
from kinbench.result import Result
from kinbench.runs.execute import Failure, execute
from kinbench.runs.job import Job, Session
from kinbench.runs.options import Options

SLURM_DEFAULTS = {"time": 1440, "cpus_per_task": 4, "job_name": "kinbench"}
MAX_REQUEUES = 50
_WEEK_IN_MINUTES = 7 * 24 * 60


@dataclass(frozen=True)
class Task:
    """One fold of one job. Whichever task finishes a job's last fold also writes its results."""

    options: Options
    reference: str
    seed: int
    fold: int

    def __call__(self) -> list[Result] | Failure:
        try:
            return execute(Job.plan(Session(self.options), self.reference, self.seed), [self.fold])
        except KinbenchError as error:
            return Failure(self.reference, str(error), mistake=True)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Called on pre-emption or time-out. The same task resumes from its last checkpoint."""
        return submitit.helpers.DelayedSubmission(self)


def fan_out(
    tasks: list[Task], executor: str, slurm: Mapping[str, Any], device: str
) -> list[list[Result] | Failure]:
    logs = Path(tasks[0].options.out).expanduser().absolute() / "logs"
    jobs: list[submitit.Job] = []
    try:
        if executor == "slurm":
            jobs += _submit_array(
                tasks, logs, {**({} if device == "cpu" else {"gpus_per_node": 1}), **slurm}
            )
        else:
            _run_locally(tasks, logs, device, jobs)
        return [_outcome(task, job) for task, job in zip(tasks, jobs, strict=True)]
    except KeyboardInterrupt, SystemExit:
        for job in jobs:
            job.cancel(check=False)
        raise


def _submit_array(
    tasks: list[Task], logs: Path, parameters: Mapping[str, Any]
) -> list[submitit.Job]:
    if "%" in str(logs) or not str(logs).isprintable():
        raise KinbenchError("For SLURM, choose an --out with no % or control character in it.")
    for key, value in parameters.items():
        if not re.fullmatch(r"[\w.,:@/|&*+\[\]=-]+", f"{key}={value}", re.ASCII):
            raise KinbenchError(
                f"The SLURM option {key!r} has a character that no job script may hold."
            )
    given = {
        **SLURM_DEFAULTS,
        **{key.replace("-", "_"): value for key, value in parameters.items()},
    }
    given = {key: int(value) if str(value).isdecimal() else value for key, value in given.items()}
    own = {key: given.pop(key) for key in (*SLURM_DEFAULTS, "array_parallelism") if key in given}
    if "gres" in given or "gpus" in given or not given.get("gpus_per_node"):
        given.pop("gpus_per_node", None)
    try:
        slurm = submitit.SlurmExecutor(logs, max_num_timeout=MAX_REQUEUES)
        slurm.update_parameters(**own, additional_parameters=given)
        jobs = slurm.submit_array(tasks)
    except RuntimeError as error:
        raise KinbenchError(f"SLURM did not take the jobs: {error}") from error
    say(
        f"Submitted {len(jobs)} tasks to SLURM as {jobs[0].job_id.partition('_')[0]}; "
        f"logs are in {logs}"
    )
    return jobs


def _run_locally(tasks: list[Task], logs: Path, device: str, jobs: list[submitit.Job]) -> None:
    """One task at a time on each GPU, or one in all without GPUs."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (
        visible.split(",") if visible else [str(each) for each in range(torch.cuda.device_count())]
    )
    slots = gpus if device in ("auto", "cuda") and torch.cuda.is_available() else [visible]
    running: dict[str | None, submitit.Job] = {}
    say(f"Running {len(tasks)} tasks, {len(slots)} at a time; logs are in {logs}")
    for task in tasks:
        while not (free := [slot for slot in slots if slot not in running or running[slot].done()]):
            time.sleep(0.2)
        local = submitit.LocalExecutor(logs, max_num_timeout=MAX_REQUEUES)
        local.update_parameters(timeout_min=_WEEK_IN_MINUTES)
        jobs.append(local.submit(_OnGpu(task, free[0])))
        running[free[0]] = jobs[-1]


@dataclass(frozen=True)
class _OnGpu:
    """submitit's local executor hides every GPU that it is not told to show."""

    task: Task
    visible: str | None

    def __call__(self) -> list[Result] | Failure:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        if self.visible is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.visible
        return self.task()

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self)


def _outcome(task: Task, job: submitit.Job) -> list[Result] | Failure:
    try:
        return job.result()
    except submitit.core.utils.UncompletedJobError:
        return Failure(task.reference, f"Its job ended as {job.state}. See {job.paths.stderr}.")
