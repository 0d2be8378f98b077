"""`kinbench run`"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kinbench import registry
from kinbench.data.store import Align
from kinbench.engine import distributed
from kinbench.engine.methods import load_method
from kinbench.errors import BrokenPlugin, KinbenchError, NotApplicable, unknown_name
from kinbench.progress import say
from kinbench.result import Result
from kinbench.runs.execute import Failure, execute
from kinbench.runs.folder import read_scores
from kinbench.runs.job import Job, Session
from kinbench.runs.options import Options
from kinbench.runs.source import SourceRun

EXECUTORS = ("inline", "local", "slurm")


class RunsFailed(Exception):
    """Some methods failed. `results` holds those of the others."""

    def __init__(self, results: list[Result], failures: list[Failure]) -> None:
        super().__init__("\n".join(f"{each.method} failed: {each.message}" for each in failures))
        self.results, self.failures = results, failures


def run(
    protocol: str | Path = "demo",
    method: str | Sequence[str] = (),
    *,
    data: str | Path | None = None,
    backbone: str | Path | None = None,
    budget: str = "quick",
    seed: int | Sequence[int] = 0,
    settings: Mapping[str, Any] | None = None,
    from_run: str | Path | None = None,
    device: str = "auto",
    out: str | Path = "runs",
    detector: str | Path | None = None,
    align: Align = "auto",
    drop_missing: bool = False,
    precision: str = "auto",
    compile: bool | None = None,
    checkpoint_seconds: float = 120,
    equalized_odds: bool = False,
    executor: str = "inline",
    slurm: Mapping[str, Any] | None = None,
) -> list[Result]:
    """Train and evaluate each method with each seed. With no method, run every baseline.

    A finished run is read back and an interrupted one resumes. If any method fails, the others
    still run, and RunsFailed is raised at the end.
    """
    options = Options(
        protocol=str(protocol),
        data=data,
        backbone=str(backbone) if backbone else None,
        detector=str(detector) if detector else None,
        align=align,
        budget=budget,
        settings=dict(settings or {}),
        from_run=from_run,
        drop_missing=drop_missing,
        device=device,
        precision=precision,
        compile=compile,
        checkpoint_seconds=checkpoint_seconds,
        out=out,
    )
    if executor not in EXECUTORS:
        raise unknown_name("executor", executor, EXECUTORS)
    named = list(dict.fromkeys([method] if isinstance(method, str) else method))
    seeds = list(dict.fromkeys([seed] if isinstance(seed, int) else seed))
    if not seeds or not all(0 <= each < 2**32 for each in seeds):
        raise KinbenchError("A seed must be a whole number from 0 to 4294967295.")
    if from_run:
        if options.settings or seeds != [0] or budget != "quick":
            raise KinbenchError(
                "--from evaluates a run as it was trained, so leave out --set, --seed and --budget."
            )
        source = SourceRun(from_run)
        named, seeds = [source.method(named)], [source.result.seed or 0]

    failures: list[Failure] = []
    references = _loadable(named, options.settings, failures)
    jobs = _jobs(options, references, seeds, failures if named else None) if references else []
    if executor == "inline" or not jobs:
        outcomes = [execute(job, range(len(job.session.dataset.splits))) for job in jobs]
    else:
        from kinbench.runs.fan_out import Task, fan_out

        folds = range(len(jobs[0].session.dataset.splits))
        for training in {job.trains for job in jobs}:
            jobs[0].session.faces(training=training)
        tasks = [Task(options, job.reference, job.seed, fold) for job in jobs for fold in folds]
        outcomes = fan_out(tasks, executor, slurm or {}, device)
    distributed.leave_at_exit()

    failures += dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, Failure))
    by_folder = {
        result.folder: result
        for outcome in outcomes
        if isinstance(outcome, list)
        for result in outcome
    }
    results = list(by_folder.values())
    if equalized_odds:
        from kinbench.stats.mitigation import with_equalized_odds

        results = [with_equalized_odds(result, read_scores(result)) for result in results]
    if len(failures) == 1 and failures[0].mistake and not results:
        raise KinbenchError(failures[0].message)
    if failures:
        raise RunsFailed(results, failures)
    return results


def _loadable(named: list[str], settings: Mapping[str, Any], failures: list[Failure]) -> list[str]:
    """The methods that load. A misspelt name or setting stops everything before any work."""
    methods = {}
    for reference in named or registry.built_in("method"):
        try:
            methods[reference] = load_method(reference)[1]
        except BrokenPlugin as error:
            failures.append(Failure(reference, str(error), mistake=True))
    known = {key for method in methods.values() for key in method.Config.model_fields}
    for key in settings:
        if methods and key not in known:
            raise unknown_name("setting", key, known)
    return list(methods) if named else sorted(methods, key=lambda name: methods[name].about.cost)


def _jobs(
    options: Options, references: list[str], seeds: list[int], failures: list[Failure] | None
) -> list[Job]:
    """A method that does not suit the protocol is a failure only if it was asked for by name."""
    session, jobs = Session(options), []
    for reference in references:
        try:
            jobs += [Job.plan(session, reference, seed) for seed in seeds]
        except NotApplicable as error:
            if failures is None:
                say(f"Skipped: {error}")
            else:
                failures.append(Failure(reference, str(error), mistake=True))
    return jobs
