"""Gathers a job's folds into its results."""

import shutil
from statistics import fmean

import pandas as pd

from kinbench.files import discard_partial, write_text
from kinbench.progress import say
from kinbench.result import LogLine, Result, Training
from kinbench.runs.folder import (
    LOG,
    REPORT,
    RESULT,
    SCORE_COLUMNS,
    SCORES,
    locked,
    read_table,
    write_table,
)
from kinbench.runs.folds import FoldOutcome, fold_done, work_file
from kinbench.runs.job import Job
from kinbench.stats.angles import angle_std, mean_angles
from kinbench.stats.views import folds_of, looks_reversed, views_of


def is_finished(job: Job) -> bool:
    return (job.folder / RESULT).exists()


def finish(job: Job) -> list[Result]:
    """The job's results, or none yet if another process still has a fold to do."""
    with locked(job.folder, "result"):
        if not is_finished(job):
            if not all(fold_done(job, fold) for fold in range(len(job.session.dataset.splits))):
                return []
            # The first rule's result marks the whole job as finished, so it comes last.
            for rule in reversed(job.selections):
                _write(job, rule)
        shutil.rmtree(job.folder / "work", ignore_errors=True)
    return [Result.read(job.folder_of(rule)) for rule in job.selections]


def _write(job: Job, rule: str) -> None:
    from kinbench.report.html import report_page

    dataset, source, folder = job.session.dataset, job.session.source, job.folder_of(rule)
    folds = range(len(dataset.splits))
    outcomes = [
        FoldOutcome.model_validate_json(work_file(job, fold, f"{rule}.json").read_bytes())
        for fold in folds
    ]
    scores = pd.concat(
        (read_table(work_file(job, fold, f"{rule}.parquet"), SCORE_COLUMNS) for fold in folds),
        ignore_index=True,
    )
    if auc := looks_reversed(folds_of(scores, "published")[0].validation):
        say(
            f"{job.name} looks reversed: its validation AUC is {auc:.2f}. Higher scores must "
            "mean kin, so negate a distance."
        )
    trained = outcomes[:1] if source else outcomes
    log = [line for outcome in trained for line in outcome.log]
    angles = mean_angles([outcome.angles for outcome in outcomes])
    result = Result(
        method=job.name_of(rule),
        protocol=dataset.name,
        protocol_version=dataset.protocol.spec.version,
        official_lists=dataset.official and not (source and not source.result.official_lists),
        synthetic=dataset.protocol.synthetic or bool(source and source.result.synthetic),
        backbone=job.session.backbone.name,
        budget=job.budget,
        seed=job.seed,
        trained_on=source.result.protocol if source else None,
        about=job.method.about,
        views=views_of(scores),
        angles=angles,
        angle_std=angle_std(angles),
        faces=outcomes[0].faces,
        dropped_pairs=dataset.dropped_pairs,
        training=_training(rule, log, [line for outcome in trained for line in outcome.selected]),
        provenance=job.provenance(outcomes[0].detector_sha256),
    )
    discard_partial(folder)
    write_table(folder / SCORES, scores)
    write_text(folder / LOG, "".join(line.model_dump_json() + "\n" for line in log))
    write_text(
        folder / REPORT,
        report_page(result, scores, log, outcomes[0].projection, dataset.protocol.spec.published),
    )
    write_text(folder / RESULT, result.stored_json())


def _training(rule: str, log: list[LogLine], selected: list[LogLine]) -> Training | None:
    if not selected:
        return None
    last = {(line.fold, line.member): line for line in log}.values()
    return Training(
        selection=rule,
        selected_step=fmean(line.step for line in selected),
        steps=fmean(line.step for line in last),
        faces=fmean(line.faces for line in last),
        seconds=sum(line.seconds for line in last),
        validation_auc=fmean(line.auc for line in selected),
        untrained_validation_auc=fmean(line.auc for line in log if not line.step),
    )
