"""How often the intervals hold the truth, and how often the fairness verdict is a false alarm.

    python benchmarks/interval_coverage.py [REPEATS]

Family sizes are those of KinRace's test list in KINBENCH_DATA.
"""

import sys

import numpy as np

from kinbench.data.controlled import controlled_pairs
from kinbench.runs.dataset import Dataset
from kinbench.stats.cells import cell_of
from simulation import TRUTH, simulate, sizes_with, verdict_in


def coverage(effective, pool, repeats, random):
    held = {name: [] for name in (*TRUTH, "pair bootstrap")}
    for _ in range(repeats):
        outcomes = simulate([sizes_with(effective, pool, random)], random)[0]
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


def main(repeats="2000"):
    repeats, random = int(repeats), np.random.RandomState(0)
    pairs = controlled_pairs(Dataset.from_lists("kinrace", None).splits[0].test, 1)
    counts = pairs[pairs["label"]].groupby(["group", "first_family"]).size()
    real, pool = [sizes.to_numpy() for _, sizes in counts.groupby("group")], counts.to_numpy()
    for effective in (5, 10, 30, 60):
        print(
            f"{effective} effective families:",
            coverage(effective, pool, repeats, random),
            flush=True,
        )
    designs = {
        "the real groups": lambda: real,
        "four groups of 10": lambda: [sizes_with(10, pool, random) for _ in range(4)],
        "two groups of 10 and 60": lambda: [sizes_with(count, pool, random) for count in (10, 60)],
        "two groups of 30": lambda: [sizes_with(30, pool, random) for _ in range(2)],
    }
    for name, sizes in designs.items():
        groups = len(sizes())
        found = {
            "false alarms": alarms(sizes, repeats // 2, random),
            "with non-kin across groups": alarms(sizes, repeats // 2, random, mixed=True),
            "a 20-point FNMR gap found": alarms(
                sizes, repeats // 8, random, shifts=[-0.52] + [0] * (groups - 1)
            ),
        }
        print(f"{name}:", found, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
