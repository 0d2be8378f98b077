"""`kinbench check`: a method's contract, tested on the demo's faces."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

from kinbench.data.samplers import TrainingSet
from kinbench.engine import checkpoints
from kinbench.engine.methods import BackboneUse, training_info
from kinbench.engine.scoring import Scorer
from kinbench.engine.step import Stepper
from kinbench.engine.trainer import Plan, Trainer, seed_torch
from kinbench.errors import BrokenPlugin, KinbenchError, MethodFailed
from kinbench.method import Stage
from kinbench.runs.job import Job
from kinbench.runs.session import Session
from kinbench.runs.spec import RunOptions
from kinbench.stats.views import looks_reversed

TRAINING_FACES = 1000
STEPS_ON_ONE_BATCH = 12
SAMPLE_PAIRS = 24


class Finding(NamedTuple):
    name: str
    problem: str | None


def check(method: str) -> list[Finding]:
    """Test that a method keeps the contract, by training it briefly on the demo's faces.

    Args:
        method: A method's name or `file.py:Class`.

    Returns:
        A finding for each test, with its `name` and its `problem`. The problem says what to change,
        and is None if the test passed.

    Example:
        >>> [finding for finding in kinbench.check("cosine") if finding.problem]
        []
    """
    try:
        subject = _Subject(method)
    except BrokenPlugin as error:
        return [Finding("metadata", str(error))]
    findings = [Finding("metadata", None), _attempt("shapes and finite scores", subject.shapes)]
    if findings[-1].problem:
        return findings
    return findings + [
        _attempt(name, test)
        for name, test in {
            "falling loss": subject.falling_loss,
            "repeatability": subject.repeatability,
            "save and load": subject.save_and_load,
            "batch independence": subject.batch_independence,
            "higher means kin": subject.direction,
        }.items()
    ]


def _attempt(name: str, test: Callable[[], str | None]) -> Finding:
    try:
        return Finding(name, test())
    except (MethodFailed, KinbenchError) as error:
        return Finding(name, str(error))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]) + "/")
        frame = next(
            (each for each in reversed(frames) if not each.filename.startswith(libraries)),
            frames[-1],
        )
        place = f"{frame.filename}, line {frame.lineno}"
        return Finding(name, f"Mend {place}, which raised {type(error).__name__}: {error}")


def _close(one: np.ndarray | torch.Tensor, other: np.ndarray | torch.Tensor) -> bool:
    scale = max(float(np.abs(np.asarray(one)).max()), 1e-6)
    return np.allclose(one, other, rtol=1e-3, atol=1e-4 * scale)


class _Subject:
    def __init__(self, reference: str) -> None:
        session = Session(RunOptions(device="cpu", precision="float32", align="never"))
        job = Job.plan(session, reference, seed=0)
        self.job = replace(job, config=job.config.model_copy(update={"steps": None}))
        self.faces, [split] = session.faces(training=True), session.dataset.splits
        self.pairs, self.training = split.select, TrainingSet.of(split.train)

    def _trainer(self, seed: int = 0) -> Trainer:
        method = self.job.scorer(
            self.job.session.backbone, training_info(self.training), seed, BackboneUse()
        ).method
        plan = Plan(seed=seed, faces=TRAINING_FACES, selections=["last"])
        return Trainer(Scorer(method, self.faces), self.training, self.pairs, plan)

    def _train(self) -> Scorer:
        trainer = self._trainer()
        trainer.train()
        return trainer.scorer

    trained = cached_property(_train)

    def shapes(self) -> str | None:
        scorer = self._trainer().scorer
        encodings = scorer.score(self.pairs).encodings
        embedding = scorer.method.embedding(encodings)
        if embedding.dim() != 2 or len(embedding) != len(encodings):
            return "embedding() must return one vector for each encoding."
        return None

    def falling_loss(self) -> str | None:
        trainer = self._trainer()
        for number, stage in enumerate(trainer.stages, 1):
            # Adversaries raise one another's losses, so neither need fall.
            if isinstance(stage, Stage) and len(stage.turns) == 1:
                batch = next(
                    trainer.batches(stage.sampler.draws(self.training, np.random.default_rng(0)))
                )
                stepper, losses = Stepper(trainer.scorer, stage), []
                for _ in range(STEPS_ON_ONE_BATCH):
                    seed_torch(0)
                    losses.append(sum(stepper(batch).values(), torch.zeros(())).item())
                if not losses[-1] < losses[0]:
                    return (
                        f"On one batch, stage {number}'s loss went from {losses[0]:.4g} to "
                        f"{losses[-1]:.4g}. "
                        "Check the learning rate, and that the optimiser has the parameters "
                        "that the loss uses."
                    )
        return None

    def repeatability(self) -> str | None:
        if np.array_equal(
            self.trained.score(self.pairs).scores, self._train().score(self.pairs).scores
        ):
            return None
        return (
            "Two runs with one seed gave different scores. Draw random numbers from torch, which "
            "is seeded, not from numpy or `random`, and draw none in encode() or score() "
            "outside training."
        )

    def save_and_load(self) -> str | None:
        fresh = self._trainer(seed=1).scorer
        with TemporaryDirectory() as folder:
            file = Path(folder, "checkpoint.safetensors")
            checkpoints.save(file, {"model": checkpoints.snapshot(self.trained.method)}, {})
            fresh.method.load_state_dict(checkpoints.load(file)[0]["model"])
        if _close(self.trained.score(self.pairs).scores, fresh.score(self.pairs).scores):
            return None
        return (
            "A reloaded checkpoint scores differently. Keep all state in parameters or in "
            "register_buffer()."
        )

    @torch.no_grad()
    def batch_independence(self) -> str | None:
        method = self.trained.method.eval()
        first, second = (
            self.faces.take(side)
            for side in self.faces.sides(self.pairs.sample(SAMPLE_PAIRS, random_state=0))
        )
        cure = (
            "Use no statistic of the batch and no position in it; for a batch of one, avoid "
            "a bare squeeze()."
        )
        if not _close(
            method.encode(first), torch.cat([method.encode(face) for face in first.split(1)])
        ):
            return f"A face's encoding depends on the rest of its batch. {cure}"
        first, second = method.encode(first), method.encode(second)
        alone = [method.score(*pair) for pair in zip(first.split(1), second.split(1), strict=True)]
        if any(each.shape != (1,) for each in alone) or not _close(
            method.score(first, second), torch.cat(alone)
        ):
            return f"A pair's score depends on the rest of its batch. {cure}"
        return None

    def direction(self) -> str | None:
        auc = looks_reversed(self.pairs.assign(score=self.trained.score(self.pairs).scores))
        if auc is None:
            return None
        return (
            f"Kin pairs score lower than others (AUC {auc:.2f}). If score() is a distance, "
            "negate it."
        )
