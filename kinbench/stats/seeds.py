"""Pools a method's seeds. Each figure is computed for each seed and then averaged.

Averaging the errors first would let two seeds that wrong different groups pass for one fair run.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from kinbench.result import Estimate, View
from kinbench.stats.fairness import explanation_of, with_current_verdict
from kinbench.stats.uncertainty import Uncertainty


def pooled_view(seeds: Sequence[View]) -> View:
    seeds = [with_current_verdict(view) for view in seeds]
    if len(seeds) == 1:
        return seeds[0]
    view: View = _pooled(seeds)
    fairness, verdicts = view.fairness, [each.fairness.verdict for each in seeds]
    if fairness.verdict:
        gaps = verdicts.count("gap")
        all_small = set(verdicts) == {"small"}
        # Gaps of very different sizes widen the pooled interval, and are gaps all the same.
        shown = 2 * gaps > len(seeds) or (fairness.gap and fairness.gap.low)
        fairness.verdict = "gap" if shown else "small" if all_small else "undecided"
        in_seeds = f" ({gaps} of {len(seeds)} seeds show a gap)"
        fairness.explanation = explanation_of(fairness.verdict, view.by_group, in_seeds)
    else:
        fairness.explanation = explanation_of(None, view.by_group)
    worst = [each.fairness.worst_group for each in seeds]
    fairness.worst_group = max(worst, key=worst.count)
    for floor in (view.noise_floor, fairness.verdict_floor):
        if floor.observed is not None and floor.limit is not None:
            floor.exceeded = floor.observed > floor.limit
    return view


def _pooled(seeds: Sequence[Any]) -> Any:
    """Counts and names are the same in every seed."""
    first = seeds[0]
    if any(each is None for each in seeds):
        return None
    if isinstance(first, Estimate):
        return _pooled_estimate(seeds)
    if isinstance(first, BaseModel):
        return first.model_copy(update=_pooled([dict(each) for each in seeds]))
    if isinstance(first, dict):
        return {key: _pooled([each[key] for each in seeds if key in each]) for key in first}
    return fmean(seeds) if isinstance(first, float) else first


def _pooled_estimate(seeds: Sequence[Estimate]) -> Estimate:
    values, lows, highs = (
        [known for each in seeds if (known := getattr(each, field)) is not None]
        for field in ("value", "low", "high")
    )
    if len(values) < len(seeds):
        return next(each for each in seeds if each.value is None)
    value = fmean(values)
    if len(lows) < len(seeds):
        return Estimate(value=value, reason=next(each.reason for each in seeds if each.low is None))
    down, up = (
        (Uncertainty.of_margin(fmean(ends) - value) + Uncertainty.of_mean(values)).margin()
        for ends in (lows, highs)
    )
    return Estimate(value=value, low=max(value - down, 0), high=min(value + up, 1))
