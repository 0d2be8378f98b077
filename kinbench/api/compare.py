"""`kinbench compare`"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kinbench.data.pairs import COMPANIONS
from kinbench.errors import KinbenchError
from kinbench.report.summary import floor_note, seeds_note
from kinbench.result import VIEWS, Result, View
from kinbench.runs.command import setting_words
from kinbench.runs.folder import UNNAMED, read_result, read_scores
from kinbench.runs.provenance import spec_of
from kinbench.stats.comparison import Compared, Comparison, Figures, TwoMethods, differences
from kinbench.stats.grouping import By, names_in, regrouped
from kinbench.stats.seeds import pooled_view
from kinbench.stats.views import decided_pairs, describe

type Run = Result | str | Path
_PAIR = ["fold", "first", COMPANIONS, "second", "label"]


def compare(
    first: Run | Sequence[Run], second: Run | None = None, *more: Run, by: By = ()
) -> Comparison:
    """Test, for every two methods, which is more accurate and which is fairer.

    The runs must have the same test pairs. The seeds of one method are pooled, unless all the runs
    are of that method, in which case they are compared with one another.

    Args:
        first: A result or a run's folder, or a list of all the runs.
        second: The second run.
        *more: Any further runs.
        by: Columns of the lists whose values replace the protocol's groups.

    Returns:
        The comparison. Its `methods` hold each method's pooled figures, and its `pairs` hold the
        differences between every two methods, as the first less the second.

    Example:
        >>> results = kinbench.run("demo", ["cosine", "faircal"])
        >>> [pair] = kinbench.compare(results).pairs
        >>> pair.first, pair.second
        ('cosine', 'faircal')
        >>> difference = pair.views["controlled"].accuracy
        >>> difference.low < difference.value < difference.high
        True
    """
    results = read_runs(first, *filter(None, [second]), *more)
    if len(results) < 2:
        raise KinbenchError("Name two runs or more.")
    seeds = seeds_by_method(results)
    # Runs that are all of one method are compared with one another.
    methods = named_methods(seeds if len(seeds) > 1 else [[result] for result in results])
    by = names_in(by) or results[0].grouped_by
    summaries = [Compared(name=name, seeds=len(runs), views={}) for name, runs in methods.items()]
    pairs: dict[tuple[str, str], TwoMethods] = {}
    notes = [note for result in results for note in result.notes]
    for view, decided in decisions_of(methods, by, notes).items():
        for summary, runs in zip(summaries, methods.values(), strict=True):
            pooled = pooled_from(runs, decided[summary.name], view)
            summary.views[view] = Figures(
                accuracy=pooled.accuracy,
                fairness_gap=pooled.fairness.gap,
                verdict=pooled.fairness.verdict,
                explanation=pooled.fairness.explanation,
            )
        for (one, other), found in differences(decided).items():
            pairs.setdefault((one, other), TwoMethods(first=one, second=other, views={}))
            pairs[one, other].views[view] = found
    notes += [floor_note(results[0].views.controlled), seeds_note(methods)]
    return Comparison(
        **dict(next(iter(pairs.values()))),
        standing=" against ".join(dict.fromkeys(result.standing for result in results)),
        methods=summaries,
        pairs=list(pairs.values()),
        notes=list(dict.fromkeys(filter(None, notes))),
    )


def read_runs(first: Run | Sequence[Run], *more: Run) -> list[Result]:
    given = [first] if isinstance(first, Result | str | Path) else list(first)
    return [read_result(run) for run in (*given, *more)]


def pooled_from(runs: list[Result], decided: list[pd.DataFrame], view: str) -> View:
    seeds = zip(runs, decided, strict=True)
    return pooled_view([run.views[view].model_copy(update=describe(each)) for run, each in seeds])


def seeds_by_method(results: list[Result]) -> list[list[Result]]:
    methods: dict[object, dict[object, Result]] = {}
    for result in results:
        key = result.provenance.key
        if result.protocol_version is None:
            # Scores from elsewhere are seeds of one method if the user gave them one name.
            method, seed = key if result.method == UNNAMED else result.method, key
        else:
            spec = spec_of(result)
            method, seed = f"{spec.name} {spec.conditions} {spec.variant}", str(spec.seed)
        if methods.setdefault(method, {}).setdefault(seed, result).provenance.key != key:
            methods[key, result.method] = {seed: result}
    return [list(seeds.values()) for seeds in methods.values()]


def named_methods(methods: list[list[Result]]) -> dict[str, list[Result]]:
    """Methods of one name are told apart by the first of these that differs for all of them."""
    counts, named = Counter(runs[0].method for runs in methods), {}
    for name, count in counts.items():
        namesakes = [runs for runs in methods if runs[0].method == name]
        options = (_distinctions(runs[0], place) for place, runs in enumerate(namesakes, 1))
        marks = next(each for each in zip(*options, strict=True) if len(set(each)) == count)
        for runs, mark in zip(namesakes, marks, strict=True):
            named[f"{name} ({mark})" if count > 1 and mark else name] = runs
    return dict(sorted(named.items(), key=lambda item: [*map(id, methods)].index(id(item[1]))))


def _distinctions(run: Result, place: int) -> list[str | None]:
    settings = " ".join(setting_words(run.provenance.settings))
    folder = run.folder.name if run.folder else None
    return [settings, run.backbone, run.budget, f"seed {run.seed}", folder, f"run {place}"]


def decisions_of(
    methods: dict[str, list[Result]], by: By, notes: list[str]
) -> dict[str, dict[str, list[pd.DataFrame]]]:
    """By view and method, each seed's decisions. The first run's pairs give the groups."""
    listed: dict[str, pd.DataFrame] = {}
    views: dict[str, dict[str, list[pd.DataFrame]]] = {view: {} for view in VIEWS}
    for name, run in ((name, run) for name, runs in methods.items() for run in runs):
        scores = read_scores(run) if listed else regrouped(read_scores(run), by)
        for view in list(views):
            own = decided_pairs(scores, view).sort_values(_PAIR, ignore_index=True)
            pairs = listed.setdefault(view, own)
            if len(own) and own[_PAIR].equals(pairs[_PAIR]):
                decisions = pairs.assign(wrong=own["wrong"], margin=own["margin"])
                views[view].setdefault(name, []).append(decisions)
            elif view == "controlled":
                notes.append("The runs do not share a controlled view, so it is not compared.")
                del views[view]
            else:
                raise KinbenchError(
                    f"{next(iter(methods))} and {name} were tested on different published pairs "
                    f"({len(pairs):,} and {len(own):,}), so they cannot be paired. Evaluate both "
                    "on one protocol, with --from if need be."
                )
    return views
