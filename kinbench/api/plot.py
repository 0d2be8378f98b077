"""`kinbench plot`"""

from collections.abc import Sequence
from pathlib import Path

from kinbench.api.compare import (
    Run,
    decisions_of,
    named_methods,
    pooled_from,
    read_runs,
    seeds_by_method,
)
from kinbench.errors import KinbenchError
from kinbench.files import replacing
from kinbench.progress import say
from kinbench.report.comparison_plots import Comparer, Plotted
from kinbench.report.figures import saved, styled
from kinbench.report.summary import conditions_of
from kinbench.result import Result, Views
from kinbench.runs.command import setting_words
from kinbench.stats.grouping import By, names_in

_NEEDS = {"fmr": "two groups", "tradeoff": "two groups with enough families"}


def plot(
    runs: Run | Sequence[Run], *more: Run, out: str | Path = "figures", by: By = ()
) -> list[Path]:
    """Write figures that compare methods into the folder `out`, and return their files.

    Each figure is a PDF and an SVG: `accuracy` with intervals, `fmr` and `det` by group, and
    `tradeoff`, which is accuracy against the fairness gap. The runs must have the same test pairs,
    and seeds of one method are pooled. `by` names columns whose values are to be the groups.

    Example:
        kinbench.plot(kinbench.run(method=["cosine", "teamcnu"]), out="figures")
    """
    results, folder = read_runs(runs, *more), Path(out).expanduser()
    if not results:
        raise KinbenchError("Name one run or more.")
    if folder.exists() and not folder.is_dir():
        raise KinbenchError(f"{folder} is a file. Give --out the name of a folder.")
    methods = named_methods(seeds_by_method(results))
    notes = [note for result in results for note in result.notes]
    decided = decisions_of(methods, names_in(by) or results[0].grouped_by, notes)
    shared, own = _conditions(methods)
    plotted = []
    for name, seeds in methods.items():
        pooled = {view: pooled_from(seeds, pairs[name], view) for view, pairs in decided.items()}
        plotted.append(Plotted(own[name], seeds, Views(**dict(seeds[0].views) | pooled)))
    view = plotted[0].views.main if "controlled" in decided else "published"
    files = []
    with styled():
        comparer = Comparer(plotted, view, shared, list(dict.fromkeys(notes)))
        sheets = {
            "accuracy": comparer.accuracy(),
            "fmr": comparer.false_matches(),
            "det": comparer.det({own[name]: pairs for name, pairs in decided[view].items()}),
            "tradeoff": comparer.tradeoff(),
        }
        for name, sheet in sheets.items():
            if sheet is None:
                say(f"There is no '{name}' figure, because it needs {_NEEDS[name]}.")
                continue
            for form in ("pdf", "svg"):
                files.append(folder / f"{name}.{form}")
                with replacing(files[-1]) as scratch:
                    scratch.write_bytes(saved(sheet.figure, form))
    return files


def _conditions(methods: dict[str, list[Result]]) -> tuple[str, dict[str, str]]:
    """The conditions that all the methods share, and each one's name with its others."""
    marks = {}
    for name, [first, *_] in methods.items():
        # With changed settings, a method must not pass for its defaults.
        changed = " ".join(setting_words(first.provenance.settings))
        marks[name] = list(filter(None, [first.protocol, *conditions_of(first), changed]))
    shared = [mark for mark in next(iter(marks.values())) if all(mark in m for m in marks.values())]
    names = {
        name: " · ".join(
            [name, *(each for each in own if each not in shared and f"({each})" not in name)]
        )
        for name, own in marks.items()
    }
    return " · ".join(shared), names
