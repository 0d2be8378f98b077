"""Asks Optuna which settings to try and which trials to stop.

Optuna keeps no state: it is told of the study's trials each time, so a resumed study goes on as an
unbroken one would.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from kinbench.errors import Pruned
from kinbench.method import Range, Ranges
from kinbench.runs.study import Study, Trial

RANDOM_TRIALS = 4
TRIALS_BEFORE_PRUNING = 3
_DRAWS = 20


def next_settings(study: Study, ranges: Ranges) -> dict[str, Any] | None:
    """Settings that no trial has had, or None if there seem to be no more."""
    space = {name: _distribution(each) for name, each in ranges.items()}
    seed = (study.spec.seed + 1000 * len(study.trials)) % 2**32
    search = _told(study.trials, space, seed)
    for _ in range(_DRAWS):
        drawn = search.ask(space).params
        settings = {name: _rounded(drawn[name], each) for name, each in ranges.items()}
        if all(settings != each.settings for each in study.trials):
            return settings
        search.sampler = optuna.samplers.RandomSampler(seed := (seed + 1) % 2**32)
    return None


def stop_if_behind(folder: str, curve: list[float]) -> None:
    """Raises Pruned if the best AUC so far is below the median of the finished trials' by now."""
    trial = _told(Study.read(folder).trials, {}, seed=0).ask()
    for step, auc in enumerate(curve):
        trial.report(auc, step)
    if trial.should_prune():
        raise Pruned(curve)


def _told(
    trials: Sequence[Trial], space: Mapping[str, BaseDistribution], seed: int
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    search = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed),
        pruner=optuna.pruners.MedianPruner(TRIALS_BEFORE_PRUNING),
    )
    for trial in (each for each in trials if each.state != "running"):
        # The first trial has the method's defaults, which may lie outside the ranges.
        inside = {name: each for name, each in space.items() if _holds(each, trial.settings[name])}
        search.add_trial(
            optuna.trial.create_trial(
                # A failed trial counts as a pruned one, so that its region is avoided.
                state=TrialState.COMPLETE if trial.state == "complete" else TrialState.PRUNED,
                # Trials that the untrained model won share a figure, but not a curve.
                value=max(trial.curve, default=trial.validation),
                params={name: trial.settings[name] for name in inside},
                distributions=inside,
                intermediate_values=dict(enumerate(trial.curve)),
            )
        )
    return search


def _distribution(allowed: Range | Sequence[Any]) -> BaseDistribution:
    if not isinstance(allowed, Range):
        return CategoricalDistribution(allowed)
    if isinstance(allowed.low, int) and isinstance(allowed.high, int):
        return IntDistribution(allowed.low, allowed.high, allowed.log)
    return FloatDistribution(allowed.low, allowed.high, allowed.log)


def _holds(distribution: Any, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return value is not None and distribution.low <= value <= distribution.high


def _rounded(value: Any, allowed: Range | Sequence[Any]) -> Any:
    """To three digits, since the settings appear in commands and tables."""
    if isinstance(allowed, Range) and isinstance(value, float):
        return min(max(float(f"{value:.3g}"), allowed.low), allowed.high)
    return value
