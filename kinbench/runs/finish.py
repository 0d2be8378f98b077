"""Gathers a job's folds into its results."""

import shutil
from statistics import fmean

import pandas as pd

from kinbench.data.numbering import Numbered
from kinbench.engine.methods import about_of
from kinbench.files import discard_partial
from kinbench.progress import say
from kinbench.result import LogLine, Result, Training
from kinbench.runs.folder import RESULT, SCORE_COLUMNS, locked, read_table, write_run
from kinbench.runs.folds import FoldOutcome, fold_done, work_file
from kinbench.runs.job import Job
from kinbench.runs.provenance import headline, provenance_of
from kinbench.stats.angles import angle_std, mean_angles
from kinbench.stats.views import folds_of, looks_reversed, views_of

_PACKAGES = ("torch", "onnxruntime", "opencv-python-headless", "pillow", "timm", "transformers")


def is_finished(job: Job) -> bool:
    return (job.spec.folder / RESULT).exists()


def finish(job: Job) -> list[Result]:
    """The job's results, or none yet if another process still has a fold to do."""
    with locked(job.spec.folder, "result"):
        if not is_finished(job):
            if not all(fold_done(job, fold) for fold in job.folds):
                return []
            # The first rule's result marks the whole job as finished, so it comes last.
            for rule in reversed(job.selections):
                _write(job, rule)
        shutil.rmtree(job.spec.folder / "work", ignore_errors=True)
    return results_of(job)


def results_of(job: Job) -> list[Result]:
    rules = [job.only] if job.only else job.selections
    return [Result.read(job.spec_for(rule).folder) for rule in rules]


def _write(job: Job, rule: str) -> None:
    dataset = job.session.dataset
    outcomes = [
        FoldOutcome.model_validate_json(work_file(job, fold, f"{rule}.json").read_bytes())
        for fold in job.folds
    ]
    files = (work_file(job, fold, f"{rule}.parquet") for fold in job.folds)
    tables = (read_table(file, SCORE_COLUMNS, and_others=True) for file in files)
    numbered = Numbered.of(pd.concat(tables, ignore_index=True))
    scores = numbered.pairs
    weights = job.spec.weights_sha256 or job.spec.backbone_name
    pixels = sorted({each.pixels for each in outcomes if each.uses_backbone})
    spec = job.spec_for(rule).model_copy(
        update={
            "weights_used": weights if pixels else None,
            "pixels_used": "; ".join(pixels) or None,
            "detector_sha256": outcomes[0].detector_sha256,
        }
    )
    trained = outcomes[:1] if spec.source else outcomes
    log = [line for outcome in trained for line in outcome.log]
    selected = [line for outcome in trained for line in outcome.selected]
    angles = mean_angles([outcome.angles for outcome in outcomes])
    result = Result(
        **headline(spec),
        about=about_of(job.method),
        notes=[
            *dataset.protocol.notes(dataset.root),
            *dict.fromkeys(note for each in outcomes for note in each.notes),
        ],
        views=views_of(scores),
        angles=angles,
        angle_std=angle_std(angles),
        faces=outcomes[0].faces,
        training=_training(rule, log, selected),
        provenance=provenance_of(spec, dataset.root, *_PACKAGES),
    )
    _warn_of_poor_scores(result, scores)
    discard_partial(spec.folder)
    published = [] if spec.validation_only else dataset.protocol.spec.published
    write_run(
        spec.folder,
        result,
        scores,
        log,
        numbered.named,
        selected=selected,
        projection=outcomes[0].projection,
        published=published,
    )


def _warn_of_poor_scores(result: Result, scores: pd.DataFrame) -> None:
    if (auc := looks_reversed(folds_of(scores, "published")[0].validation)) is not None:
        say(
            f"{result.method} looks reversed: its validation AUC is {auc:.2f}. Higher scores must "
            "mean kin, so negate a distance."
        )
    training = result.training
    if training and training.validation_auc < training.untrained_validation_auc:
        say(
            f"{result.method} is worse than untrained: its validation AUC fell from "
            f"{training.untrained_validation_auc:.3f} to {training.validation_auc:.3f}."
        )


def _training(rule: str, log: list[LogLine], selected: list[LogLine]) -> Training | None:
    if not selected:
        return None
    last = {(line.fold, line.member): line for line in log}.values()
    return Training(
        selection=rule,
        selected_step=fmean(line.step for line in selected),
        untrained_models=sum(not line.step for line in selected),
        steps=fmean(line.step for line in last),
        faces=fmean(line.faces for line in last),
        seconds=sum(line.seconds for line in last),
        validation_auc=fmean(line.auc for line in selected),
        untrained_validation_auc=fmean(line.auc for line in log if not line.step),
    )
