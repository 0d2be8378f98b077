"""`kinbench tune`"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from kinbench.api.run import loadable, seeds_in, with_device
from kinbench.engine import distributed
from kinbench.errors import KinbenchError
from kinbench.runs.execute import Failure
from kinbench.runs.executors import run_jobs, slots_of
from kinbench.runs.job import Job
from kinbench.runs.session import Session
from kinbench.runs.spec import RunOptions
from kinbench.runs.study import Study
from kinbench.runs.tuning import run_study

MAX_TRIALS = 1000


def tune(
    protocol: str | Path,
    method: str,
    trials: int = 8,
    *,
    seed: int = 0,
    executor: str = "inline",
    slurm: Mapping[str, Any] | None = None,
    **options: Any,
) -> Study:
    """Search a method's `ranges` for its best settings, without opening a test image.

    An interrupted search resumes, and a finished one goes on if you ask for more trials.

    Args:
        protocol: A protocol's name, a TOML file or `file.py:Class`. It must not have folds.
        method: A method's name or `file.py:Class`.
        trials: How many settings to try in all.
        seed: The seed of the search and of every trial.
        executor: Where the trials run, as in `kinbench.run`.
        slurm: Options for `sbatch`, as in `kinbench.run`.
        **options: The other options of `kinbench.run`. What you give in `settings` is fixed, and
            is left out of the search.

    Returns:
        The study, which holds every trial and names the `best`.

    Example:
        >>> study = kinbench.tune("demo", "faircal", trials=2)
        >>> list(study.best.settings)
        ['clusters']
        >>> [result] = kinbench.run(tuned=study)
        >>> result.trials
        2
    """
    chosen = RunOptions.checked({"protocol": protocol, **options, "validation_only": True})
    if chosen.from_run:
        raise KinbenchError("A trained run has nothing left to tune. Leave out --from.")
    if not 1 <= trials <= MAX_TRIALS:
        raise KinbenchError(f"--trials must be from 1 to {MAX_TRIALS:,}.")
    failures: list[Failure] = []
    if not loadable([method], chosen.settings, failures):
        raise KinbenchError(failures[0].message)
    chosen = with_device(chosen, executor)
    if distributed.world_size() > 1:
        raise KinbenchError("To tune on several GPUs, pass --executor local in place of torchrun.")
    base = Job.plan(Session(chosen), method, seeds_in(seed)[0])
    execute = partial(run_jobs, executor=executor, slurm=slurm or {})
    return run_study(base, trials, execute, slots_of(executor, chosen.device, slurm or {}))
