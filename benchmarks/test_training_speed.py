"""A step of 25 pairs on IResNet-100. Each side has a process, so that its memory is its own."""

import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
import torch

import paper_procedure
from kinbench.data.samplers import TrainingSet
from kinbench.engine.device import Device
from kinbench.engine.step import Stepper
from kinbench.engine.trainer import Plan, Trainer
from workloads import CPU_PRECISIONS, pairs_over, scorer, seconds, stored, wait_for

_in_this_process = {}


def set_up(name, files, where, precision, save_memory):
    pairs = pairs_over(files, 4 * len(files))
    if precision is None:
        _in_this_process["step"] = paper_procedure.stepper(name, pairs, where)
        return
    ours = scorer(name, "random:iresnet100", stored(files, Device.choose(where, precision)))
    trainer = Trainer(ours, TrainingSet.of(pairs), pairs, Plan(seed=0, faces=None))
    [stage] = trainer.stages
    batches = trainer.batches(stage.sampler.draws(trainer.training, np.random.default_rng(0)))
    stepper = Stepper(ours, stage, compile=where == "cuda", save_memory=save_memory)
    _in_this_process["step"] = lambda: stepper(next(batches))


def take_steps(count, where):
    for _ in range(count):
        _in_this_process["step"]()
    wait_for(where)


def peak_bytes(where):
    if where == "cuda":
        return torch.cuda.max_memory_reserved()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@contextmanager
def warmed_up(name, files, where, precision, steps, save_memory=False):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(set_up, name, files, where, precision, save_memory).result()
        pool.submit(take_steps, steps, where).result()
        yield (
            lambda: pool.submit(take_steps, steps, where).result(),
            lambda: pool.submit(peak_bytes, where).result() / 1e9,
        )


@pytest.mark.parametrize(
    "name, where, precision",
    [
        *(("kfc-multitask", "cpu", precision) for precision in CPU_PRECISIONS),
        pytest.param("teamcnu", "cuda", "auto", marks=pytest.mark.gpu),
        pytest.param("kfc-multitask", "cuda", "auto", marks=pytest.mark.gpu),
    ],
)
def test_step(benchmark, record, files, name, where, precision):
    steps, rounds = (1, 1) if where == "cpu" else (20, 2)
    with warmed_up(name, files[:1000], where, None, steps) as (work, peak):
        theirs = seconds(work, rounds)
        record("papers' procedure, seconds a step", theirs / steps)
        record("papers' procedure, peak GB", peak())
    with warmed_up(name, files[:1000], where, precision, steps) as (work, peak):
        benchmark.pedantic(work, rounds=rounds)
        record("kinbench, seconds a step", benchmark.stats["min"] / steps)
        record("kinbench, peak GB", peak())
    record("times faster", theirs / benchmark.stats["min"])
    with warmed_up(name, files[:1000], where, precision, steps, save_memory=True) as (work, peak):
        record("with --save-memory, seconds a step", seconds(work) / steps)
        record("with --save-memory, peak GB", peak())
