"""`kinbench run`"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kinbench import registry
from kinbench.engine import distributed
from kinbench.engine.device import Device
from kinbench.engine.methods import load_method
from kinbench.errors import BrokenPlugin, KinbenchError, NotApplicable, unknown_name
from kinbench.progress import say
from kinbench.report.notebook import ShownResults
from kinbench.result import Result
from kinbench.runs.execute import Failure
from kinbench.runs.executors import run_jobs
from kinbench.runs.folder import read_scores
from kinbench.runs.job import Job, split_selection
from kinbench.runs.session import Session
from kinbench.runs.source import SourceRun, refuse_seen
from kinbench.runs.spec import RunOptions
from kinbench.runs.study import Study
from kinbench.stats.grouping import By, grouped_by, regrouped

EXECUTORS = ("inline", "local", "slurm")


class RunsFailed(Exception):
    """Raised by `kinbench.run` when some methods failed, after the others have finished.

    Attributes:
        results: The results of the methods that did not fail.
        failures: The `method` and the `message` of each failure.
    """

    def __init__(self, results: list[Result], failures: list[Failure]) -> None:
        super().__init__("\n".join(f"{each.method} failed: {each.message}" for each in failures))
        self.results, self.failures = results, failures


def run(
    protocol: str | Path | None = None,
    method: str | Sequence[str] = (),
    *,
    seed: int | Sequence[int] = 0,
    tuned: Study | str | Path | None = None,
    by: By = (),
    equalized_odds: bool = False,
    executor: str = "inline",
    slurm: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Result]:
    """Train each method with each seed, and evaluate it on a protocol's test pairs.

    A run that has finished before is read back from its folder, and an interrupted one resumes.

    Args:
        protocol: A protocol's name, a TOML file or `file.py:Class`. The default is `demo`.
        method: One method or several, each a name or `file.py:Class`. The default is every
            baseline that suits the protocol.
        seed: One random seed or several.
        tuned: A study from `kinbench.tune`, or its folder. The run takes the study's best settings
            and, unless you name others, its protocol, method, backbone and budget.
        by: Columns of the lists whose values replace the protocol's groups.
        equalized_odds: Whether to add the figures for a separate threshold in each group. This and
            `by` change the results that are returned, and not those that are stored.
        executor: `inline` runs in this process, `local` starts one job on each GPU, and `slurm`
            submits a job array.
        slurm: Options for `sbatch`, such as `{"partition": "gpu"}`.
        **options: The other options of `kinbench run --help`, with underscores for hyphens, such
            as `data`, `backbone`, `budget`, `validation_only` and `out`. `--set` is the dictionary
            `settings`, `--column` is the dictionary `columns`, and `--from` is `from_run`.

    Returns:
        A result for each method, seed and selection rule.

    Raises:
        KinbenchError: If an option, a list or an image is at fault.
        RunsFailed: If a method failed. The other methods still run.

    Example:
        >>> [result] = kinbench.run("demo", "faircal", settings={"clusters": 4})
        >>> accuracy = result.views.controlled.accuracy
        >>> accuracy.low < accuracy.value < accuracy.high
        True
    """
    named = list(dict.fromkeys([method] if isinstance(method, str) else method))
    options |= {"protocol": protocol} if protocol else {}
    study = Study.read(tuned) if isinstance(tuned, str | Path) else tuned
    if study:
        named, options = study.methods(named), options | study.options(options)
    chosen, seeds = RunOptions.checked(options), seeds_in(seed)
    if chosen.from_run:
        changes = chosen.settings, chosen.trials, chosen.channels, chosen.scaling
        if any(changes) or seeds != [0] or chosen.budget != "quick":
            raise KinbenchError(
                "--from evaluates a run as it was trained, so leave out --set, --seed, --budget, "
                "--tuned, --trials, --channels and --scaling."
            )
        named = [SourceRun(chosen.from_run).method(named)]

    failures: list[Failure] = []
    jobs = []
    if references := loadable(named, chosen.settings, failures):
        session = Session(with_device(chosen, executor))
        if study and not chosen.validation_only:
            refuse_seen(study.seen, session.dataset, f"the validation pairs of {study.folder}")
        # A misspelt column is refused before any training.
        regrouped(pd.concat(split.test for split in session.dataset.splits), by)
        jobs = _jobs(session, references, seeds, failures if named else None)
    outcomes = run_jobs(jobs, executor, slurm or {})
    distributed.leave_at_exit()

    for failure in dict.fromkeys(each for each in outcomes if isinstance(each, Failure)):
        if failure.unsuitable and not named:
            say(f"Skipped {failure.method}: {failure.message}")
        else:
            failures.append(failure)
    by_folder = {
        result.folder: result
        for outcome in outcomes
        if isinstance(outcome, list)
        for result in outcome
    }
    results = ShownResults(_analysed(each, by, equalized_odds) for each in by_folder.values())
    if len(failures) == 1 and failures[0].mistake and not results:
        raise KinbenchError(failures[0].message)
    if failures:
        raise RunsFailed(results, failures)
    return results


def seeds_in(seed: int | Sequence[int]) -> list[int]:
    seeds = list(dict.fromkeys([seed] if isinstance(seed, int) else seed))
    if not seeds or not all(0 <= each < 2**32 for each in seeds):
        raise KinbenchError("A seed must be a whole number from 0 to 4294967295.")
    return seeds


def _analysed(result: Result, by: By, equalized_odds: bool) -> Result:
    if by or equalized_odds:
        result, scores = grouped_by(result, read_scores(result), by)
    if equalized_odds:
        from kinbench.stats.mitigation import with_equalized_odds

        result = with_equalized_odds(result, scores)
    return result


def loadable(named: list[str], settings: Mapping[str, Any], failures: list[Failure]) -> list[str]:
    """The methods that load. A misspelt name or setting stops everything before any work."""
    methods = {}
    for reference in named or registry.built_in("method"):
        try:
            methods[reference] = load_method(split_selection(reference)[0])[1]
        except BrokenPlugin as error:
            failures.append(Failure(method=reference, message=str(error), mistake=True))
    known = {key for method in methods.values() for key in method.Config.model_fields}
    for key in settings:
        if methods and key not in known:
            raise unknown_name("setting", key, known)
    return list(methods) if named else sorted(methods, key=lambda name: methods[name].about.cost)


def with_device(options: RunOptions, executor: str) -> RunOptions:
    """Settle the device and the precision, which a run's key needs before any worker starts."""
    if executor not in EXECUTORS:
        raise unknown_name("executor", executor, EXECUTORS)
    if executor == "slurm" and options.device.startswith(("auto", "cuda")):
        # The GPUs are on other nodes, so there is nothing to ask here.
        device = options.device.replace("auto", "cuda")
        precision = options.precision.replace("auto", "bfloat16")
    else:
        found = Device.choose(options.device, options.precision)
        distributed.join(found.where)
        device, precision = options.device.replace("auto", found.where.type), found.precision
    return options.model_copy(update={"device": device, "precision": precision})


def _jobs(
    session: Session, references: list[str], seeds: list[int], failures: list[Failure] | None
) -> list[Job]:
    """A method that does not suit the protocol is a failure only if it was asked for by name."""
    jobs = []
    for reference in references:
        try:
            jobs += [Job.plan(session, reference, seed) for seed in seeds]
        except NotApplicable as error:
            if failures is None:
                say(f"Skipped: {error}")
            else:
                failures.append(Failure(method=reference, message=str(error), mistake=True))
    return jobs
