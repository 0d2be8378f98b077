import tracemalloc

import pyarrow
from fairlearn.metrics import MetricFrame, false_negative_rate, false_positive_rate
from sklearn.metrics import accuracy_score

import kinbench
from helpers import scored_pairs
from workloads import seconds

RESAMPLES, TIMED_RESAMPLES = 1000, 20


def lists(pairs):
    """Test and validation lists of about this many pairs each, from 200 families."""
    return [scored_pairs(name, 200, most=pairs // 300) for name in ("validation", "test")]


def test_beside_fairlearn(benchmark, record):
    """All of `score`, in both views, against a bootstrap of three rates by race."""
    validation, test = lists(70_000)
    result = benchmark.pedantic(kinbench.score, [validation, test], rounds=3, warmup_rounds=1)
    rates = {"accuracy": accuracy_score, "fmr": false_positive_rate, "fnmr": false_negative_rate}

    def bootstrap(resamples):
        return MetricFrame(
            metrics=rates,
            y_true=test["label"],
            y_pred=test["score"] >= result.views.published.threshold,
            sensitive_features=test["group"],
            n_boot=resamples,
            ci_quantiles=[0.025, 0.975],
            random_state=0,
        )

    each = seconds(lambda: bootstrap(TIMED_RESAMPLES)) / (TIMED_RESAMPLES + 1)
    record("test pairs", len(test))
    record("kinbench, seconds", benchmark.stats["min"])
    record("fairlearn, seconds a resample", each)
    record(f"times faster than {RESAMPLES:,} resamples", RESAMPLES * each / benchmark.stats["min"])


def test_ten_times_the_pairs(benchmark, record):
    small, large = lists(70_000), lists(700_000)
    before = seconds(lambda: kinbench.score(*small), 2)
    benchmark.pedantic(kinbench.score, large, rounds=2)
    record("times the time, for ten times the pairs", benchmark.stats["min"] / before)
    tracemalloc.start()
    kinbench.score(*large)
    peak = tracemalloc.get_traced_memory()[1] + pyarrow.default_memory_pool().max_memory()
    tracemalloc.stop()
    record("peak GB of arrays", peak / 1e9)
