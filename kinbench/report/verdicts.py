"""A view's fairness verdict. Sentences, tables and figures all ask here, so they always agree."""

from typing import NamedTuple

from kinbench.result import Estimate, View
from kinbench.stats.fairness import judged, with_current_verdict

NOT_JUDGED = "not judged"
ERRORS = {"fmr": "false matches", "fnmr": "false non-matches"}


class Verdict(NamedTuple):
    # gap, small, undecided or NOT_JUDGED.
    word: str
    gap: Estimate
    # The verdict with the groups and rates behind it. None if there are no groups to compare.
    sentence: str | None
    judged: list[str]
    not_judged: list[str]


class Spread(NamedTuple):
    """The groups with the lowest and the highest rate of one kind of error."""

    error: str
    lowest: tuple[float, str]
    highest: tuple[float, str]

    @property
    def width(self) -> float:
        return self.highest[0] - self.lowest[0]


def verdict_of(view: View) -> Verdict:
    fairness = (view if view.fairness.gap else with_current_verdict(view)).fairness
    enough = judged(view.by_group)
    return Verdict(
        fairness.verdict or NOT_JUDGED,
        fairness.gap or Estimate(),
        fairness.explanation,
        list(enough),
        [name for name in view.by_group if name not in enough],
    )


def widest_spread(view: View) -> Spread | None:
    """The kind of error in which the judged groups differ most."""
    spreads = []
    for error in ERRORS:
        rates = ((getattr(cell, error).value, name) for name, cell in judged(view.by_group).items())
        if len(known := sorted(each for each in rates if each[0] is not None)) > 1:
            spreads.append(Spread(error, known[0], known[-1]))
    return max(spreads, key=lambda each: each.width, default=None)
