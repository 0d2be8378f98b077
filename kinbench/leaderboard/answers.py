"""Answers in sentences: which method leads, whether that is real, and whom the methods fail.

Every sentence is made from the ranking, and takes its verdicts from `verdict_of`.
"""

from collections.abc import Iterator, Sequence

from kinbench.errors import examples
from kinbench.leaderboard.methods import paper_of, source_file
from kinbench.leaderboard.ranking import Ranking, Row
from kinbench.report.summary import SEARCH, percent, untrained_mark
from kinbench.report.table import one_line
from kinbench.report.terms import group_word
from kinbench.report.verdicts import ERRORS, verdict_of, widest_spread
from kinbench.stats.fairness import SMALL_GAP

_MOST_NAMES = 4
# It stands on both sides of a method's name. `one_line` keeps it out of the name itself.
_AROUND_NAME = "\x1f"


def answers(ranking: Ranking) -> dict[str, list[str]]:
    """For each question, its answer in parts: plain text and a method's name by turns."""
    questions = {
        "Which method leads?": _leader,
        "Is the lead real?": _lead,
        "Whom do the methods fail?": _fairness,
    }
    return {
        question: " ".join(answer(ranking)).split(_AROUND_NAME)
        for question, answer in questions.items()
    }


def _names(*rows: Row) -> str:
    names = [_AROUND_NAME + one_line(row.name) + _AROUND_NAME for row in rows]
    if 1 < len(names) <= _MOST_NAMES:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return examples(names, _MOST_NAMES - 1)


def _leader(ranking: Ranking) -> Iterator[str]:
    first, *rest = ranking.rows
    name = _names(first)
    level = [row for row in ranking.rows if row.accuracy == first.accuracy]
    which = "the methods shown" if ranking.left_out else f"the {len(ranking.rows)} methods"
    if not rest:
        who = f"{name} is the only method shown. It"
    elif len(level) > 1:
        who = f"{_names(*level)} share the highest accuracy of {which}. {name}"
    else:
        who = f"{name} is the most accurate of {which}. It"
    yield f"{who} is right on {accuracy_phrase(first)}."
    if untrained_mark(first.results):
        yield "That figure includes an untrained model, which training did not improve."
    if source_file(first) and not paper_of(first):
        yield "It was written for kinbench, and has no paper."
    if after := ranking.rows[len(level) : len(level) + 2]:
        figures = (f"{_names(row)} at {percent(row.accuracy)}%" for row in after)
        yield f"Next {'come' if len(after) > 1 else 'comes'} {' and '.join(figures)}."
    if floor := ranking.view.strongest_control:
        yield f"The best rule that cannot see kinship scores {percent(floor[1].value)}%."
    if ranking.view.retrieval:
        yield f"This protocol is a search, so see its retrieval tables. {SEARCH}"


def _lead(ranking: Ranking) -> Iterator[str]:
    first, *rest = ranking.rows
    if not rest:
        yield "There is no other method here to compare it with."
        return
    if not first.best_rank:
        yield "That cannot be tested, because too few families have controlled pairs."
        return
    tests = "Tests that allow for the choice of families"
    if tied := [row for row in rest if row.name not in first.ahead_of]:
        yield f"That is not shown. {tests} cannot tell {_names(first)} from {_names(*tied)}."
        if beaten := [row for row in rest if row.name in first.ahead_of]:
            yield f"They do put it ahead of {_names(*beaten)}."
    else:
        others = _names(*rest) if len(rest) == 1 else "every other method shown"
        yield f"Yes, under these conditions. {tests} put {_names(first)} ahead of {others}."
    second = rest[0]
    if alone := [r for r in (first, second) if len(r.entries) == 1 and r.result.may_vary_by_seed]:
        verb = "was" if len(alone) == 1 else "were each"
        yield f"{_names(*alone)} {verb} run with one seed, so luck in training is not counted."
    if first.result.trials and second.result.trials and first.result.trials > second.result.trials:
        yield (
            f"More settings were tried for {_names(first)} ({first.result.trials}) than for "
            f"{_names(second)} ({second.result.trials})."
        )


def _fairness(ranking: Ranking) -> Iterator[str]:
    groups, verdict = ranking.view.by_group, verdict_of(ranking.view)
    if len(groups) < 2:
        yield "These pairs are not labelled with two groups or more, so fairness is not measured."
        return
    word = group_word(groups)
    if len(verdict.judged) < 2:
        yield f"There is no verdict, because fewer than two {word}s have enough families."
    else:
        yield from _verdicts(ranking.rows, word)
    if verdict.not_judged:
        yield f"Not judged, for too few families: {examples(verdict.not_judged, 10)}."
    yield worst_errors(ranking.rows[0], _names(ranking.rows[0]))


def _verdicts(rows: Sequence[Row], word: str) -> Iterator[str]:
    by_verdict: dict[str, list[Row]] = {}
    for row in rows:
        by_verdict.setdefault(verdict_of(row.view).word, []).append(row)
    if unfair := by_verdict.get("gap"):
        who = f"{len(unfair)} of the {len(rows)} methods" if len(unfair) > 1 else _names(*unfair)
        yield f"For {who}, errors differ between {word}s by more than chance."
        yield from _worst_served(unfair, word)
    else:
        yield f"No method here is shown to treat the {word}s unequally."
    if small := by_verdict.get("small"):
        yield f"The gap is shown to be under {100 * SMALL_GAP:.0f} points for {_names(*small)}."
    if undecided := by_verdict.get("undecided"):
        yield f"A gap is neither shown nor ruled out for {_names(*undecided)}."


def _worst_served(unfair: Sequence[Row], word: str) -> Iterator[str]:
    spreads = {row: spread for row in unfair if (spread := widest_spread(row.view))}
    by_group: dict[tuple[str, str], list[Row]] = {}
    for row, spread in spreads.items():
        by_group.setdefault((spread.error, spread.highest[1]), []).append(row)
    for (error, group), rows in by_group.items():
        yield (
            f"With {_names(*rows)}, {group} pairs have the highest rate of {ERRORS[error]} of "
            f"the {word}s judged."
        )
    if spreads:
        widest = max(spreads, key=lambda row: spreads[row].width)
        spread = spreads[widest]
        ends = (f"{percent(rate)}% ({group})" for rate, group in (spread.lowest, spread.highest))
        yield f"The {ERRORS[spread.error]} of {_names(widest)} run from {' to '.join(ends)}."


def accuracy_phrase(row: Row) -> str:
    accuracy = row.view.accuracy
    pairs = "controlled" if row.views.main == "controlled" else "listed"
    bounds = f" (95% interval {percent(accuracy.low)} to {percent(accuracy.high)})"
    return f"{percent(accuracy.value)}% of the {pairs} pairs" + bounds * (accuracy.low is not None)


def worst_errors(row: Row, name: str) -> str:
    """The groups with the highest rates, judged or not, so that no method's worst figure hides."""
    parts = []
    for error, verb in (("fmr", "accepts {}% of unrelated"), ("fnmr", "rejects {}% of related")):
        rates = {group: getattr(cell, error).value for group, cell in row.view.by_group.items()}
        if known := {group: rate for group, rate in rates.items() if rate is not None}:
            worst = max(known, key=known.__getitem__)
            thin = " (too few families to judge)" * row.view.by_group[worst].too_few_families
            parts.append(f"{verb.format(percent(known[worst]))} {worst} pairs{thin}")
    return f"At its worst, {name} {' and '.join(parts)}."
