"""How often the intervals hold the truth, and how often the fairness verdict is a false alarm.

    python benchmarks/interval_coverage.py [REPEATS]

Family sizes are those of the controlled views of kinrace and kinrace-cv in KINBENCH_DATA.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

from kinbench.data.controlled import controlled_pairs
from kinbench.runs.dataset import Dataset
from kinbench.stats.cells import cell_of
from simulation import TRUTH, simulate, sizes_with, verdict_in


def coverage(make_sizes, repeats, random):
    held = {name: [] for name in (*TRUTH, "pair bootstrap")}
    for _ in range(repeats):
        outcomes = simulate([make_sizes()], random)[0]
        cell = cell_of(outcomes)
        for name, truth in TRUTH.items():
            if (estimate := getattr(cell, name)).low is not None:
                held[name].append(estimate.low <= truth <= estimate.high)
        # Resampling pairs makes the number of right answers binomial.
        resampled = random.binomial(cell.pairs, cell.accuracy.value, 1000) / cell.pairs
        low, high = np.quantile(resampled, [0.025, 0.975])
        held["pair bootstrap"].append(low <= TRUTH["accuracy"] <= high)
    return {name: round(100 * float(np.mean(hits)), 1) for name, hits in held.items()}


def alarms(make_sizes, repeats, random, **options):
    raised = []
    for _ in range(repeats):
        outcomes, groups = simulate(make_sizes(), random, **options)
        raised.append(verdict_in(outcomes, groups) == "gap")
    return round(100 * float(np.mean(raised)), 1)


def family_sizes(protocol):
    """For each group, its families' numbers of kin pairs in the controlled view."""
    splits = Dataset.from_lists(protocol, None).splits
    pairs = pd.concat(controlled_pairs(split.test) for split in splits)
    counts = pairs[pairs["label"]].groupby(["group", "first_family"]).size()
    return [sizes.to_numpy() for _, sizes in counts.groupby("group")]


def main(repeats="2000"):
    repeats, random = int(repeats), np.random.RandomState(0)
    real = family_sizes("kinrace")
    pool = np.concatenate(real)
    folded = family_sizes("kinrace-cv")
    for effective in (5, 10, 30, 60):
        sizes = partial(sizes_with, effective, pool, random)
        print(f"{effective} effective families:", coverage(sizes, repeats, random), flush=True)
    for name, sizes in {"African": folded[0], "all": np.concatenate(folded)}.items():
        print(f"kinrace-cv, {name}:", coverage(sizes.copy, repeats, random), flush=True)
    designs = {
        "kinrace": lambda: real,
        "kinrace-cv": lambda: folded,
        "four groups of 10": lambda: [sizes_with(10, pool, random) for _ in range(4)],
        "two groups of 10 and 60": lambda: [sizes_with(count, pool, random) for count in (10, 60)],
        "two groups of 30": lambda: [sizes_with(30, pool, random) for _ in range(2)],
        "four groups of 30": lambda: [sizes_with(30, pool, random) for _ in range(4)],
    }
    for name, sizes in designs.items():
        groups = len(sizes())
        found = {
            "false alarms": alarms(sizes, repeats // 2, random),
            "with non-kin across groups": alarms(sizes, repeats // 2, random, mixed=True),
            "a 20-point FMR gap found": alarms(
                sizes, repeats // 8, random, non_kin_shifts=[0.536] + [0] * (groups - 1)
            ),
            "a 20-point FNMR gap found": alarms(
                sizes, repeats // 8, random, shifts=[-0.52] + [0] * (groups - 1)
            ),
        }
        print(f"{name}:", found, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
