"""The one training loop. It can stop after any step and resume to the same bits."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, tee
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from kinbench.data.samplers import Draw, TrainingSet
from kinbench.engine import checkpoints, distributed, selection
from kinbench.engine.checkpoints import Weights
from kinbench.engine.interrupts import deferred_interrupts
from kinbench.engine.scoring import Scorer
from kinbench.engine.step import TOTAL, Stepper, train_only
from kinbench.errors import MethodFailed
from kinbench.method import Batch, Fit, Labels, Stage
from kinbench.progress import progress
from kinbench.result import LogLine
from kinbench.stats.roc import validation_summary

QUICK_VALIDATIONS = 4
STEPS_BETWEEN_LOSS_CHECKS = 100
STEPS_THAT_REPAY_COMPILING = 2000


@dataclass(frozen=True, kw_only=True)
class Plan:
    seed: int
    # The training faces allowed in all, or None for the paper's schedule.
    faces: int | None
    selections: Sequence[str] = ("auc",)
    untrained_may_win: bool = False
    # It is given the last stage's AUCs so far, and may raise to stop training. An earlier stage's
    # AUC says nothing, since it may come from a scoring layer that has yet to train.
    watch: Callable[[list[float]], None] | None = None
    title: str = "Training"
    resume_file: Path | None = None
    save_every_seconds: float = 120
    compile: bool | None = None
    save_memory: bool = False


@dataclass
class Progress:
    """All that a resumed run needs beside the weights and the optimiser's state."""

    stage: int = 0
    stage_step: int = 0
    steps: int = 0
    faces: int = 0
    seconds: float = 0.0
    # Each term of the loss, at each step since the last validation.
    losses: dict[str, list[float]] = field(default_factory=dict)
    log: list[LogLine] = field(default_factory=list)


def seed_torch(*parts: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(parts).generate_state(1)[0]))


class Trainer:
    def __init__(
        self, scorer: Scorer, training: TrainingSet, select: pd.DataFrame, plan: Plan
    ) -> None:
        self.scorer, self.training, self.select, self.plan = scorer, training, select, plan
        self.method, self.device = scorer.method, scorer.faces.device
        self.stages = list(self.method.stages())
        self.done = Progress()
        self.best: dict[str, Weights] = {}
        self._numbers = scorer.faces.numbers(training.names)
        self._unread_losses: list[dict[str, torch.Tensor]] = []
        self._clock = self._saved_at = time.monotonic()

    def train(self) -> dict[str, Weights]:
        """Run the stages, and return the weights that each selection rule picks."""
        self._resume()
        for index, stage in islice(enumerate(self.stages), self.done.stage, None):
            if isinstance(stage, Fit):
                self._fit(stage)
            else:
                self._optimise(stage)
            self.done.stage, self.done.stage_step = index + 1, 0
        self._count_time()
        return {
            rule: self.best.get(rule) or checkpoints.snapshot(self.method)
            for rule in self.plan.selections
        }

    def candidates(self) -> list[LogLine]:
        """The validations that may be selected: those of the last stage, and maybe step 0."""
        return [
            line
            for line in self.done.log
            if (line.stage == len(self.stages) if line.step else self.plan.untrained_may_win)
        ]

    def batches(self, draws: Iterable[Draw]) -> Iterator[Batch]:
        draws, ahead = tee(draws)
        pixels = self.scorer.faces.batches(self._numbers[draw.faces] for draw in ahead)
        for faces, draw in zip(pixels, draws, strict=True):
            labels = (self.training.family[draw.faces], self.training.group[draw.faces], draw.kin)
            yield Batch(faces, *map(self.device.upload, labels))

    def _fit(self, stage: Fit) -> None:
        """Its validations are no part of the fit, so they do not count as training time."""
        train_only(self.scorer, [])
        if not self.done.log:
            self._validate(timed=False)
        training, limit = self.training, self.plan.faces
        chosen = training.whole_families(
            np.random.default_rng(self.plan.seed),
            faces=limit and int(limit * self._share(stage)),
            per_person=stage.faces_per_person,
        )
        seed_torch(self.plan.seed, self.done.stage)
        encodings = self.scorer.encode(self._numbers[chosen], stage.encode)
        labels = (each[chosen] for each in (training.family, training.person, training.group))
        with torch.no_grad():
            pairs = [self.device.upload(training.pairs_among(chosen))] if stage.with_pairs else []
            stage.fit(encodings, Labels(*map(self.device.upload, labels)), *pairs)
        self.done.steps += 1
        self.done.faces += len(chosen)
        self._validate(timed=False)

    def _optimise(self, stage: Stage) -> None:
        done = self.done
        draws = stage.sampler.draws(
            self.training, np.random.default_rng([self.plan.seed, done.stage])
        )
        steps = self._length(stage)
        validations = QUICK_VALIDATIONS if self.plan.faces else stage.paper_validations
        if done.stage + 1 < len(self.stages):
            validations = 1
        validate_at = {
            math.ceil(steps * (number + 1) / validations) for number in range(validations)
        }
        stepper = Stepper(
            self.scorer, stage, compile=self._compile(steps), save_memory=self.plan.save_memory
        )
        if not done.log:
            self._validate()
        stepper.enter_training_mode()

        with (
            deferred_interrupts() as interrupted,
            progress(self.plan.title, steps, done.stage_step) as bar,
        ):
            for batch in self.batches(islice(draws, done.stage_step, steps)):
                # Seeding each step makes the random state of a resumed run that of an unbroken one.
                seed_torch(self.plan.seed, done.stage, done.stage_step)
                factor = self._rate_factor(stage, (done.stage_step + 0.5) / steps)
                self._unread_losses.append(stepper(batch, factor))
                done.stage_step += 1
                done.steps += 1
                done.faces += len(batch.faces)
                bar.update(1)
                if len(self._unread_losses) >= STEPS_BETWEEN_LOSS_CHECKS:
                    self._read_losses()
                if done.stage_step in validate_at:
                    self._validate()
                    if self.plan.watch and done.stage_step < steps:
                        self.plan.watch([line.auc for line in self.candidates() if line.step])
                    stepper.enter_training_mode()
                if (
                    interrupted()
                    or time.monotonic() - self._saved_at >= self.plan.save_every_seconds
                ):
                    self._save()
                    if interrupted():
                        break
        if done.stage_step < steps:
            raise KeyboardInterrupt
        for optimizer in stage.optimizers:
            optimizer.zero_grad()

    def _compile(self, steps: int) -> bool | None:
        long_on_gpu = self.device.where.type == "cuda" and steps >= STEPS_THAT_REPAY_COMPILING
        return self.plan.compile if long_on_gpu else bool(self.plan.compile)

    def _share(self, stage: Stage | Fit) -> float:
        return stage.share / sum(each.share for each in self.stages)

    def _length(self, stage: Stage) -> int:
        share = self._share(stage)
        if self.method.config.steps is not None:
            return math.ceil(self.method.config.steps * share)
        if self.plan.faces is None:
            return stage.paper_steps
        # A batch from one small group has fewer faces than the rest.
        sample = islice(stage.sampler.draws(self.training, np.random.default_rng(0)), 20)
        return max(1, int(self.plan.faces * share) // max(len(draw.faces) for draw in sample))

    def _rate_factor(self, stage: Stage, fraction: float) -> float:
        factor = stage.schedule(fraction) if stage.schedule else 1.0
        if stage.plateau:
            patience, drop = stage.plateau
            highest, waited = -1.0, 0
            for line in self.done.log:
                if line.stage == self.done.stage + 1 and line.step:
                    waited = 0 if line.accuracy > highest else waited + 1
                    highest = max(highest, line.accuracy)
                    if waited == patience:
                        factor, waited = factor * drop, 0
        return factor

    def _read_losses(self) -> None:
        unread, self._unread_losses = self._unread_losses, []
        for name in dict.fromkeys(name for terms in unread for name in terms):
            values = torch.stack([terms[name] for terms in unread if name in terms]).tolist()
            self.done.losses.setdefault(name, []).extend(values)
        if not all(np.isfinite(values).all() for values in self.done.losses.values()):
            raise MethodFailed(
                f"Training diverged: the loss was not finite by step {self.done.steps}. Lower "
                "the learning rate."
            )

    def _validate(self, *, timed: bool = True) -> None:
        self._read_losses()
        self._count_time()
        distributed.share_buffers(self.method)
        auc, accuracy, group_std = validation_summary(
            self.select, self.scorer.score(self.select).scores
        )
        done = self.done
        self._count_time(timed)
        terms = {name: float(np.mean(values)) for name, values in done.losses.items()}
        line = LogLine(
            stage=done.stage + 1,
            step=done.steps,
            faces=done.faces,
            seconds=round(done.seconds, 2),
            loss=sum(terms.values()) if terms else None,
            terms={} if list(terms) == [TOTAL] else terms,
            auc=auc,
            accuracy=accuracy,
            group_std=group_std,
        )
        done.log.append(line)
        done.losses = {}
        if line in (candidates := self.candidates()):
            won = [
                rule for rule in self.plan.selections if selection.best(rule, candidates) is line
            ]
            self.best |= dict.fromkeys(won, checkpoints.snapshot(self.method) if won else {})

    def _count_time(self, timed: bool = True) -> None:
        now = time.monotonic()
        self.done.seconds += now - self._clock if timed else 0
        self._clock = now

    def _optimizers_to_come(self) -> dict[str, torch.optim.Optimizer]:
        """By section of the resume file. Stages may share an optimiser, which is saved once."""
        stages = (stage for stage in self.stages[self.done.stage :] if isinstance(stage, Stage))
        distinct = dict.fromkeys(each for stage in stages for each in stage.optimizers)
        return {f"optimizer{number}": optimizer for number, optimizer in enumerate(distinct)}

    def _save(self) -> None:
        self._read_losses()
        self._count_time()
        if self.plan.resume_file and distributed.rank() == 0:
            sections = {"model": checkpoints.snapshot(self.method)}
            log = [line.model_dump() for line in self.done.log]
            description = {"progress": {**vars(self.done), "log": log}}
            for name, optimizer in self._optimizers_to_come().items():
                sections[name], description[name] = checkpoints.optimizer_state(optimizer)
            for rule, weights in self.best.items():
                sections[f"best-{rule}"] = copy.deepcopy(weights)
            checkpoints.save(self.plan.resume_file, sections, description)
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        if not (self.plan.resume_file and self.plan.resume_file.exists()):
            return
        sections, description = checkpoints.load(self.plan.resume_file)
        self.method.load_state_dict(sections.get("model", {}))
        self.best = {rule: sections.get(f"best-{rule}", {}) for rule in self.plan.selections}
        saved = description["progress"]
        self.done = Progress(**{**saved, "log": [LogLine(**line) for line in saved["log"]]})
        for name, optimizer in self._optimizers_to_come().items():
            checkpoints.restore_optimizer(optimizer, sections.get(name, {}) | description[name])
