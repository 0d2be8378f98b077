"""Named rules that pick a checkpoint from the training log."""

from collections.abc import Sequence

from kinbench.result import LogLine

RULES = {
    "auc": lambda line: line.auc,
    "accuracy": lambda line: line.accuracy,
    "std": lambda line: -line.group_std,
    "last": lambda line: line.step,
}


def best(rule: str, candidates: Sequence[LogLine]) -> LogLine:
    """The earliest of the best."""
    return max(candidates, key=RULES[rule])
