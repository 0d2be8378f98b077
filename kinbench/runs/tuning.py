"""Runs a study's trials. Each is a run on the validation pairs alone."""

import json
import shutil
import time
from collections.abc import Callable
from dataclasses import replace

from kinbench.errors import BrokenPlugin, KinbenchError
from kinbench.files import slug
from kinbench.method import Range, Ranges
from kinbench.progress import say
from kinbench.result import Result
from kinbench.runs.execute import Failure
from kinbench.runs.folder import LOG, locked
from kinbench.runs.job import Job
from kinbench.runs.search import next_settings
from kinbench.runs.source import seen_in
from kinbench.runs.study import STUDY, Study, Trial

type Executor = Callable[[list[Job]], list[list[Result] | Failure]]


def run_study(base: Job, trials: int, execute: Executor, at_once: int) -> Study:
    """`base` has the settings that are not searched. A trial is saved before it starts."""
    ranges, spec = _ranges_of(base), base.spec
    base.session.frozen_outputs.keeps_augmented = True
    folder = spec.folder.with_name(f"study-{slug(spec.method_name)}-{spec.key[:10]}")
    with locked(folder, "study"):
        if (folder / STUDY).exists():
            study = Study.read(folder)
        else:
            dataset = base.session.dataset
            [split] = dataset.splits
            seen = seen_in([split.select, split.validation], dataset)
            defaults = Trial(number=0, settings={name: spec.config[name] for name in ranges})
            study = Study(spec=spec, seen=seen, folder=folder, trials=[defaults])
        while running := _next_round(study, ranges, trials, at_once):
            study.save()
            started = time.monotonic()
            jobs = [_job_of(trial, base, study) for trial in running]
            for trial, job, outcome in zip(running, jobs, execute(jobs), strict=True):
                trial.seconds = round(time.monotonic() - started, 1)
                _record(trial, job, outcome)
                study.save()
    if not study.best:
        raise KinbenchError(f"Every trial failed. The first: {study.trials[0].problem}")
    return study


def _ranges_of(base: Job) -> Ranges:
    """A setting that was given is not searched."""
    name, ranges = base.spec.method_name, base.method.ranges
    for key, allowed in ranges.items():
        if key not in base.spec.config:
            raise BrokenPlugin(f"'{name}' has a range for '{key}', which is not in its Config.")
        if not (isinstance(allowed, Range) or (isinstance(allowed, list) and allowed)):
            raise BrokenPlugin(
                f"The range of '{key}' must be a kinbench.Range or a list of values."
            )
    if not ranges:
        raise KinbenchError(
            f"'{name}' declares nothing to search. Beside its Config, add a line such as "
            '`ranges = {"lr": kinbench.Range(1e-5, 1e-3, log=True)}`.'
        )
    if not (free := {key: ranges[key] for key in ranges if key not in base.spec.settings}):
        raise KinbenchError(f"--set fixes every setting of '{name}' that has a range.")
    return free


def _next_round(study: Study, ranges: Ranges, trials: int, at_once: int) -> list[Trial]:
    running = [each for each in study.trials if each.state == "running"]
    while len(running) < at_once and len(study.trials) < trials:
        if (settings := next_settings(study, ranges)) is None:
            say("The ranges hold no more settings to try.")
            break
        running.append(Trial(number=len(study.trials), settings=settings))
        study.trials.append(running[-1])
    return running[:at_once]


def _job_of(trial: Trial, base: Job, study: Study) -> Job:
    job = Job.plan(base.session, base.spec.method, base.spec.seed, trial.settings)
    folder = str(study.folder.absolute())
    return replace(job, spec=job.spec.model_copy(update={"out": folder, "study": folder}))


def _record(trial: Trial, job: Job, outcome: list[Result] | Failure) -> None:
    if isinstance(outcome, list):
        views = outcome[0].views
        lines = map(json.loads, (job.spec.folder / LOG).read_text(encoding="utf-8").splitlines())
        log = [line for line in lines if line["step"] and not line["member"]]
        trial.curve = [line["auc"] for line in log if line["stage"] == log[-1]["stage"]]
        trial.state = "complete"
        trial.validation = views[views.main].auc.value
    elif outcome.pruned_curve:
        trial.state, trial.curve = "pruned", list(outcome.pruned_curve)
        shutil.rmtree(job.spec.folder)
    elif outcome.resumable or (outcome.mistake and not trial.number):
        # Its settings are not to blame, so it waits for the command to be repeated.
        raise KinbenchError(outcome.message)
    else:
        trial.state, trial.problem = "failed", outcome.message
    found = f"AUC {trial.validation:.3f}" if trial.validation is not None else trial.state
    say(f"Trial {trial.number}: {found}. {trial.problem or ''}".strip())
