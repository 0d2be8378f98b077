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
    if rule == "std":
        # A model at chance is equally accurate for every group, so the untrained one would win.
        candidates = [line for line in candidates if line.step] or candidates
    return max(candidates, key=RULES[rule])
