"""Measures of how far the groups' rates lie apart."""

import math
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from kinbench.errors import examples
from kinbench.result import Cell, Estimate, Fairness, NoiseFloor, View
from kinbench.stats.clusters import ENOUGH_FAMILIES, undefined
from kinbench.stats.noise_floor import FairMethod
from kinbench.stats.uncertainty import Uncertainty

TOO_FEW_GROUPS = "needs two groups or more"
TOO_FEW_FAMILIES = f"needs two groups with {ENOUGH_FAMILIES} effective families"
SMALL_GAP = 0.1
_VERDICTS = {
    "gap": "The groups' errors differ by more than chance",
    "small": f"The groups' errors are shown to differ by under {100 * SMALL_GAP:.0f} points",
    "undecided": "A gap between the groups is neither shown nor ruled out",
    None: "Fewer than two groups have enough families for a verdict",
}
_NO_INTERVAL = "a ratio of rates has no interval here"


def std_estimate(floor: NoiseFloor) -> Estimate:
    """Noise moves a std by at most the noise's own std, so the floor's limit bounds its error."""
    if floor.observed is None or floor.limit is None:
        return Estimate(value=floor.observed, reason=floor.reason)
    return Estimate(
        value=floor.observed,
        low=max(0, floor.observed - floor.limit),
        high=floor.observed + floor.limit,
    )


def fairness_of(groups: Mapping[str, Cell], fair_method: FairMethod | None) -> Fairness:
    enough = list(judged(groups))
    floor = NoiseFloor(groups=enough, reason=TOO_FEW_FAMILIES)
    if fair_method and len(enough) > 1:
        floor = fair_method.floor(enough)
    fmr, fnmr = [cell.fmr for cell in groups.values()], [cell.fnmr for cell in groups.values()]
    errors = [1 - (cell.accuracy.value or 0) for cell in groups.values()]
    rates = _values(fmr), _values(fnmr)
    worst = min(groups, key=lambda name: groups[name].accuracy.value or 0, default=None)
    ratios = [_ratio(each) for each in rates]
    ginis = [_gini(each) for each in rates]
    return Fairness(
        worst_group=worst,
        worst_accuracy=groups[worst].accuracy if worst else undefined("no groups"),
        fmr_gap=gap(fmr),
        fnmr_gap=gap(fnmr),
        equalized_odds_difference=_larger(_gaps(groups)),
        skewed_error_ratio=_ratio(errors),
        inequity_rate=_mean_of(ratios, geometric=True),
        garbe=_mean_of(ginis, geometric=False),
        verdict_floor=floor,
        **judgement_of(groups),
    )


def judged[C: Cell](groups: Mapping[str, C]) -> dict[str, C]:
    return {name: cell for name, cell in groups.items() if not cell.too_few_families}


def judgement_of(groups: Mapping[str, Cell]) -> dict[str, Any]:
    """The fields of a Fairness that judge the groups with enough families, if there are two."""
    widest, verdict = undefined(TOO_FEW_FAMILIES), None
    if len(enough := judged(groups)) > 1:
        gaps = _gaps(enough, [cell.effective_families - 1 for cell in enough.values()])
        widest = _larger(gaps)
        shown_small = all(each.high is not None and each.high < SMALL_GAP for each in gaps)
        shown = any(each.low for each in gaps)
        verdict = "gap" if shown else "small" if shown_small else "undecided"
    return {"verdict": verdict, "gap": widest, "explanation": explanation_of(verdict, groups)}


def explanation_of(verdict: str | None, groups: Mapping[str, Cell], seeds: str = "") -> str | None:
    if len(groups) < 2:
        return None
    shown = judged(groups) if verdict else groups

    def extremes(rate: str) -> str:
        rates = ((getattr(cell, rate).value, name) for name, cell in shown.items())
        known = sorted(each for each in rates if each[0] is not None)
        ends = (f"{100 * value:.1f}% ({name})" for value, name in (*known[:1], *known[-1:]))
        return " to ".join(ends) or "no group"

    rest = [name for name in groups if name not in shown]
    return (
        f"{_VERDICTS[verdict]}{seeds}: false matches run from {extremes('fmr')}, and false "
        f"non-matches from {extremes('fnmr')}"
        + f"; not judged, for too few families: {examples(rest, 10)}" * bool(rest)
        + "."
    )


def with_current_verdict(view: View) -> View:
    """Results of version 1 stored a verdict by another rule, and no gap."""
    fairness = view.fairness.model_copy(update=judgement_of(view.by_group))
    return view if view.fairness.gap else view.model_copy(update={"fairness": fairness})


def _gaps(groups: Mapping[str, Cell], freedom: Sequence[float] = ()) -> list[Estimate]:
    """In FMR and in FNMR, with bounds that hold for both at once."""
    rates = ([getattr(cell, rate) for cell in groups.values()] for rate in ("fmr", "fnmr"))
    return [gap(each, 2, freedom) for each in rates]


def gap(rates: Sequence[Estimate], kinds: int = 1, freedom: Sequence[float] = ()) -> Estimate:
    """Highest less lowest, with bounds from simultaneous intervals on the signed differences.

    A rate with few degrees of `freedom` has heavy tails, so its interval is widened more.
    """
    values = _values(rates)
    if len(values) < 2:
        return undefined(TOO_FEW_GROUPS)
    value, comparisons = max(values) - min(values), kinds * math.comb(len(values), 2)
    bounded = []
    for rate, degrees in zip(rates, freedom or [math.inf] * len(rates), strict=True):
        if rate.value is not None and rate.low is not None and rate.high is not None:
            widen = (
                Uncertainty(1, degrees).quantile(comparisons) / Uncertainty(1, degrees).quantile()
            )
            bounded.append(
                (rate.value, widen * (rate.value - rate.low), widen * (rate.high - rate.value))
            )
    if len(bounded) < len(values):
        return Estimate(value=value, reason="a group has one family only")
    ordered = list(permutations(bounded, 2))
    low = max(a - b - math.hypot(a_down, b_up) for (a, a_down, _), (b, _, b_up) in ordered)
    high = max(a - b + math.hypot(a_up, b_down) for (a, _, a_up), (b, b_down, _) in ordered)
    return Estimate(value=value, low=max(low, 0), high=min(high, 1))


def _larger(gaps: Sequence[Estimate]) -> Estimate:
    if any(each.value is None for each in gaps):
        return undefined(TOO_FEW_GROUPS)
    value, low, high = (
        None if None in (parts := [getattr(each, field) for each in gaps]) else max(parts)
        for field in ("value", "low", "high")
    )
    return Estimate(value=value, low=low, high=high, reason=gaps[0].reason or gaps[1].reason)


def _values(rates: Sequence[Estimate]) -> list[float]:
    return [rate.value for rate in rates if rate.value is not None]


def _ratio(errors: Sequence[float]) -> Estimate:
    if len(errors) < 2:
        return undefined(TOO_FEW_GROUPS)
    if min(errors) == 0:
        return undefined("a group has no errors")
    return Estimate(value=max(errors) / min(errors), reason=_NO_INTERVAL)


def _gini(errors: Sequence[float]) -> Estimate:
    if len(errors) < 2:
        return undefined(TOO_FEW_GROUPS)
    if not any(errors):
        return undefined("no group has any errors")
    distance = np.abs(np.subtract.outer(errors, errors)).sum()
    return Estimate(value=distance / (2 * (len(errors) - 1) * sum(errors)), reason=_NO_INTERVAL)


def _mean_of(parts: Sequence[Estimate], *, geometric: bool) -> Estimate:
    if len(values := _values(parts)) < len(parts):
        return next(part for part in parts if part.value is None)
    return Estimate(
        value=math.sqrt(math.prod(values)) if geometric else sum(values) / 2, reason=_NO_INTERVAL
    )
