"""Spreads methods × seeds × folds over local GPUs or a SLURM array."""

import os
import pickle
import re
import sys
import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from subprocess import PIPE, Popen
from typing import Any

import torch

from kinbench import plugin_source
from kinbench.errors import KinbenchError
from kinbench.progress import say
from kinbench.result import Result
from kinbench.runs.execute import Failure, execute
from kinbench.runs.finish import is_finished, results_of
from kinbench.runs.job import Job
from kinbench.runs.worker import Task

SLURM_DEFAULTS = {"time": 1440, "cpus_per_task": 4, "job_name": "kinbench"}
MAX_REQUEUES = 50
SLURM_TRIALS_AT_ONCE = 4
WORKER = [sys.executable, "-m", "kinbench.runs.worker"]


def run_jobs(
    jobs: list[Job], executor: str, slurm: Mapping[str, Any]
) -> list[list[Result] | Failure]:
    if executor == "inline" or not jobs:
        return [execute(job, job.folds) for job in jobs]
    return _fan_out(jobs, executor, slurm)


def slots_of(executor: str, device: str, slurm: Mapping[str, Any]) -> int:
    """How many trials of a study run at once. The more there are, the less each learns from."""
    if executor == "slurm":
        limit = str(slurm.get("array_parallelism", ""))
        return max(int(limit), 1) if limit.isdecimal() else SLURM_TRIALS_AT_ONCE
    return len(_local_slots(device)) if executor == "local" else 1


def _local_slots(device: str) -> list[dict[str, str]]:
    """The environment of each worker."""
    if device != "cuda":
        return [{}]
    numbers = ",".join(map(str, range(torch.cuda.device_count())))
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", numbers).split(",")
    return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus]


def _fan_out(
    jobs: list[Job], executor: str, slurm: Mapping[str, Any]
) -> list[list[Result] | Failure]:
    session, device = jobs[0].session, jobs[0].spec.device
    logs = Path(session.options.out).expanduser().absolute() / "logs"
    waiting = [job for job in jobs if not is_finished(job)]
    for training in {job.trains for job in waiting}:
        session.stored_faces(training=training)
    work = [(job, _task(job, fold, logs)) for job in waiting for fold in job.folds]
    tasks = [task for _, task in work]
    if executor == "slurm" and tasks:
        gpus = {"gpus_per_node": 1} if device.startswith("cuda") else {}
        endings = _run_on_slurm(tasks, logs, {**gpus, **slurm})
    else:
        endings = _run_locally(tasks, logs, device)
    failures = {}
    for (job, task), ending in zip(work, endings, strict=True):
        if task.failure_file.exists():
            failures[job.spec.key] = Failure.model_validate_json(task.failure_file.read_bytes())
        elif ending:
            failures[job.spec.key] = Failure(
                method=job.spec.name, message=f"Its job ended {ending}.", resumable=True
            )
    return [failures.get(job.spec.key) or results_of(job) for job in jobs]


def _task(job: Job, fold: int, logs: Path) -> Task:
    sources = {**plugin_source.harness_sources(), **job.session.protocol_sources, **job.sources}
    name = f"{job.spec.folder.name}-fold{fold}-{uuid.uuid4().hex[:6]}"
    return Task(job.spec.model_dump_json(), fold, sources, sys.path, logs / f"{name}.json")


def _run_on_slurm(tasks: list[Task], logs: Path, parameters: Mapping[str, Any]) -> list[str | None]:
    """For each task, None if it ran to its end, or else how it ended."""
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
    # Imported here, because it relies on signals that Windows lacks.
    import submitit

    try:
        slurm = submitit.SlurmExecutor(logs, max_num_timeout=MAX_REQUEUES)
        slurm.update_parameters(**own, additional_parameters=given)
        jobs = slurm.submit_array(tasks)
    except RuntimeError as error:
        raise KinbenchError(f"SLURM did not take the jobs: {error}") from error
    array = jobs[0].job_id.partition("_")[0]
    say(f"Submitted {len(jobs)} tasks to SLURM as {array}; logs are in {logs}")
    try:
        return [
            f"as {job.state}. See {job.paths.stderr}" if job.exception() else None for job in jobs
        ]
    except KeyboardInterrupt, SystemExit:
        for job in jobs:
            job.cancel(check=False)
        raise


def _run_locally(tasks: list[Task], logs: Path, device: str) -> list[str | None]:
    """One task at a time on each GPU, or one in all without GPUs. It returns as `_run_on_slurm`."""
    slots = _local_slots(device)
    say(f"Running {len(tasks)} tasks, {len(slots)} at a time; logs are in {logs}")
    logs.mkdir(parents=True, exist_ok=True)
    free: SimpleQueue[dict[str, str]] = SimpleQueue()
    for slot in slots:
        free.put(slot)
    started: list[Popen[bytes]] = []

    def run(task: Task) -> str | None:
        slot, log = free.get(), task.failure_file.with_suffix(".log")
        with log.open("wb") as output, ExitStack() as on_exit:
            on_exit.callback(free.put, slot)
            worker = Popen(WORKER, stdin=PIPE, stdout=output, stderr=output, env=os.environ | slot)
            started.append(worker)
            worker.communicate(pickle.dumps(task))
        return f"with status {worker.returncode}. See {log}" if worker.returncode else None

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            return list(pool.map(run, tasks))
        finally:
            for worker in started:
                worker.terminate()
