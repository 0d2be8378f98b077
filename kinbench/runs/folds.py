"""Trains and scores one fold of a job. Each finished piece is on disk, and is not done again."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from kinbench.data.controlled import controlled_pairs
from kinbench.data.samplers import TrainingSet
from kinbench.engine import checkpoints, distributed, selection
from kinbench.engine.independence import refuse_dependent_scores
from kinbench.engine.methods import MEMBER_SEEDS, BackboneUse, Checkpoint, training_info
from kinbench.engine.scoring import Scored, Scorer
from kinbench.engine.trainer import Plan, Trainer
from kinbench.engine.trunk import trunk_layers
from kinbench.files import discard_partial, write_text
from kinbench.protocol import family_folds
from kinbench.report.projection import Projection, project
from kinbench.result import Angles, LogLine, Record
from kinbench.runs.folder import RESULT, locked, stored_scores, write_table
from kinbench.runs.input_format import settled_backbone
from kinbench.runs.job import Job
from kinbench.runs.source import seen_in
from kinbench.stats.angles import angles_of, kin_faces
from kinbench.stats.controls import seen_by_controls


class FoldOutcome(Record):
    """What the result needs of a fold beside its scores."""

    log: list[LogLine]
    selected: list[LogLine]
    angles: dict[str, Angles]
    projection: Projection | None
    faces: dict[str, int]
    detector_sha256: str | None
    uses_backbone: bool
    pixels: str
    notes: list[str]


def work_file(job: Job, fold: int, name: str) -> Path:
    return job.spec.folder / "work" / f"fold{fold}" / name


def fold_done(job: Job, fold: int) -> bool:
    return all(work_file(job, fold, f"{rule}.json").exists() for rule in job.selections)


def run_fold(job: Job, fold: int) -> None:
    with ExitStack() as held:

        def still_to_do() -> bool:
            held.enter_context(locked(job.spec.folder, f"fold{fold}"))
            discard_partial(work_file(job, fold, ""))
            return not (fold_done(job, fold) or (job.spec.folder / RESULT).exists())

        if not distributed.from_leader(still_to_do):
            return
        if job.session.source is None:
            for member in range(job.method.ensemble_size(job.config)):
                _train(job, fold, member)
        pairs = job.session.dataset.evaluation_pairs(fold, job.trains)
        for rule in job.selections:
            _evaluate(job, fold, rule, pairs)


def _train(job: Job, fold: int, member: int) -> None:
    files = {rule: job.checkpoint(rule, fold, member) for rule in job.selections}
    if distributed.from_leader(lambda: all(file.exists() for file in files.values())):
        return
    dataset, spec = job.session.dataset, job.spec
    split, members = dataset.splits[fold], job.method.ensemble_size(job.config)
    train = split.train[split.train["label"]]
    if members > 1:
        train = pd.concat(
            part for held_out, part in enumerate(family_folds(train, members)) if held_out != member
        )
    training = TrainingSet.of(train)
    info, use, seed = training_info(training), BackboneUse(), spec.seed + MEMBER_SEEDS * member
    backbone, notes = settled_backbone(job.session, fold, job.faces)
    scorer = job.scorer(backbone, info, seed, use)
    resume_file = work_file(job, fold, f"resume{member}.safetensors")
    log: list[LogLine] = []
    selected = {}
    if job.trains:
        quick = spec.budget == "quick"
        plan = Plan(
            seed=seed,
            faces=dataset.protocol.quick_faces // members if quick else None,
            selections=job.selections,
            untrained_may_win=quick,
            watch=None if member else _pruner(spec.study),
            title=spec.name if len(job.folds) == 1 else f"{spec.name}, fold {fold + 1}",
            resume_file=resume_file,
            save_every_seconds=spec.checkpoint_seconds,
            compile=spec.compile,
            save_memory=spec.save_memory,
        )
        # Lists too small for a controlled view select as they are.
        controlled = controlled_pairs(split.select) if quick else split.select
        trainer = Trainer(scorer, training, controlled if len(controlled) else split.select, plan)
        weights = trainer.train()
        frozen_layers = scorer.stem.length
        log = [
            line.model_copy(update={"fold": fold, "member": member}) for line in trainer.done.log
        ]
        if candidates := trainer.candidates() or log:
            selected = {rule: [selection.best(rule, candidates).model_dump()] for rule in files}
    else:
        # Every fold scores the same faces, and frozen layers remember them.
        frozen_layers = len(trunk_layers(scorer.method)) if len(job.folds) > 1 else 0
        weights = dict.fromkeys(files, checkpoints.snapshot(scorer.method))
    description = {
        "training": info._asdict(),
        "frozen_layers": frozen_layers,
        "uses_backbone": use.seen,
        "channels": backbone.channels,
        "scaling": backbone.scaling,
        "notes": notes,
        "log": [line.model_dump() for line in log],
        "seen": seen_in([split.train, split.select] if job.trains else [], dataset),
    }

    def save() -> None:
        for rule, file in files.items():
            # Written among the fold's own files, where a killed run's leftovers are cleared.
            staged = work_file(job, fold, file.name)
            checkpoints.save(
                staged,
                {"model": weights[rule]},
                {**description, "selected": selected.get(rule, [])},
            )
            file.parent.mkdir(exist_ok=True)
            staged.replace(file)
        resume_file.unlink(missing_ok=True)

    distributed.from_leader(save)


def _pruner(study: str | None) -> Callable[[list[float]], None] | None:
    if study is None:
        return None
    from kinbench.runs.search import stop_if_behind

    return partial(stop_if_behind, study)


def _evaluate(job: Job, fold: int, rule: str, pairs: pd.DataFrame) -> None:
    faces = kin_faces(pairs[pairs["role"].eq("test") & pairs["view"].eq("published")])
    scores, embeddings, log, selected, use = [], [], [], [], BackboneUse()
    for member in range(job.method.ensemble_size(job.config)):
        checkpoint = Checkpoint(job.checkpoint(rule, fold, member))
        description = checkpoint.description
        use.seen |= description.get("uses_backbone", False)
        restored = partial(_restored, job, member, checkpoint, use)
        scorer = restored()
        scored = scorer.score(pairs)
        refuse_dependent_scores(restored(), pairs, scored.scores)
        scores.append(scored.scores)
        embeddings.append(_embeddings(scorer, scored, faces["name"].tolist()))
        log += description["log"]
        selected += description["selected"]

    def save() -> None:
        store = job.session.stored_faces(training=job.trains)
        table = pairs.assign(score=np.mean(scores, axis=0), **seen_by_controls(store, pairs))
        write_table(work_file(job, fold, f"{rule}.parquet"), stored_scores(table))
        # Side by side, the members' unit vectors have the mean of their cosines as their cosine.
        joined = np.hstack(embeddings)
        outcome = FoldOutcome(
            log=log,
            selected=selected,
            angles=angles_of(joined, faces),
            projection=None if fold else project(joined, faces["group"]),
            faces=store.counts(),
            detector_sha256=store.detector,
            uses_backbone=use.seen,
            pixels=use.pixels,
            notes=description.get("notes", []),
        )
        write_text(work_file(job, fold, f"{rule}.json"), outcome.model_dump_json())

    distributed.from_leader(save)


def _restored(job: Job, member: int, checkpoint: Checkpoint, use: BackboneUse) -> Scorer:
    session, seed = job.session, job.spec.seed + MEMBER_SEEDS * member
    model = checkpoint.model(job.method, job.config, session.backbone, session.device, seed, use)
    scorer = Scorer(model, job.faces, session.frozen_outputs)
    scorer.freeze_stem(checkpoint.description["frozen_layers"])
    return scorer


@torch.no_grad()
def _embeddings(scorer: Scorer, scored: Scored, names: list[str]) -> np.ndarray:
    rows = np.searchsorted(scored.numbers, scorer.faces.numbers(names))
    return functional.normalize(scorer.method.embedding(scored.encodings)).cpu().numpy()[rows]
