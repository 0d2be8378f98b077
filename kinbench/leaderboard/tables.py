"""A ranking's main tables, and the list of all that it has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kinbench.leaderboard.breakdowns import ablation_tables, accuracy_by, angles_table, search_table
from kinbench.leaderboard.protocols import installed_protocol
from kinbench.leaderboard.ranking import Ranking, Row
from kinbench.report.summary import (
    THIN,
    UNTRAINED,
    floor_note,
    interval,
    marked,
    percent,
    published_table,
    seeds_note,
    untrained_mark,
)
from kinbench.report.table import NONE, Table
from kinbench.report.terms import VIEW_LABELS, group_word, terms
from kinbench.report.verdicts import verdict_of
from kinbench.result import VIEWS, View
from kinbench.stats.controls import TITLES

UNITS = "Percentages, with 95% intervals over families and seeds."
# By its heading and the heading that it shares with its neighbours, what a column shows of a row.
type Columns = dict[tuple[str, str], Callable[[Row], str]]


def rank_of(row: Row) -> str:
    if not row.best_rank:
        return NONE
    return str(row.best_rank) + (f"–{row.worst_rank}" if row.worst_rank > row.best_rank else "")


def _controlled(row: Row) -> str:
    return interval(row.views.controlled.accuracy) + untrained_mark(row.results)


def _rate(error: str, group: str, row: Row) -> str:
    return percent(getattr(row.view.by_group[group], error).value)


def _by_group(view: View, error: str, span: str) -> Columns:
    return {
        (marked(name, cell), span): partial(_rate, error, name)
        for name, cell in view.by_group.items()
    }


_NAMES: Columns = {("Rank", ""): rank_of, ("Method", ""): lambda row: row.name}
_VERDICT: Columns = {
    ("Fairness gap", ""): lambda row: interval(verdict_of(row.view).gap),
    ("Verdict", ""): lambda row: verdict_of(row.view).word,
}
_EFFORT: Columns = {
    ("Seeds", ""): lambda row: str(len(row.entries)),
    ("Trials", ""): lambda row: str(row.result.trials or NONE),
}


def _table(title: str, columns: Columns, ranking: Ranking) -> Table:
    headings = [heading for heading, _ in columns]
    return Table(
        title,
        headings,
        [[cell(row) for cell in columns.values()] for row in ranking.rows],
        [UNITS],
        labels=headings.index("Method") + 1,
        spans={place: span for place, (_, span) in enumerate(columns) if span},
        terms=terms(*(span or heading for heading, span in columns)),
    )


def ranking_table(ranking: Ranking) -> Table:
    """Accuracy and fairness together: the leaderboard's main view."""
    columns = _NAMES | {
        ("Controlled", "Accuracy"): _controlled,
        ("As listed", "Accuracy"): lambda row: percent(row.views.published.accuracy.value),
    }
    if has_groups := len(ranking.view.by_group) > 1:
        columns |= _by_group(ranking.view, "fmr", "False matches") | _VERDICT
    table = _with_controls(_table(ranking.title, columns | _EFFORT, ranking), ranking)
    table.notes += [*(_fairness_notes(ranking) if has_groups else ()), *ranking.notes]
    table.terms |= terms("Interval", *["Effective families"] * (THIN in table.notes))
    return table


def accuracy_table(ranking: Ranking) -> Table:
    columns = _NAMES | {
        ("Controlled", "Accuracy"): _controlled,
        ("As listed", "Accuracy"): lambda row: interval(row.views.published.accuracy),
        ("AUC", ""): lambda row: percent(row.view.auc.value),
        ("Seed std", ""): lambda row: percent(row.seed_std, 2),
    }
    return _with_controls(_table("Accuracy", columns | _EFFORT, ranking), ranking)


def fairness_table(ranking: Ranking) -> Table | None:
    view = ranking.view
    if len(view.by_group) < 2:
        return None
    columns: Columns = {("Method", ""): lambda row: row.name}
    columns |= _by_group(view, "fmr", "FMR") | _by_group(view, "fnmr", "FNMR") | _VERDICT
    pairs = VIEW_LABELS[ranking.views.main]
    table = _table(f"Errors by {group_word(view.by_group)}, {pairs.lower()}", columns, ranking)
    table.notes += _fairness_notes(ranking)
    table.terms |= terms(pairs)
    return table


def _fairness_notes(ranking: Ranking) -> list[str]:
    verdict, pairs = verdict_of(ranking.view), VIEW_LABELS[ranking.views.main].lower()
    among = (
        f"the gap and the verdict compare {', '.join(verdict.judged)}"
        if len(verdict.judged) > 1
        else "fewer than two groups have enough families for a verdict"
    )
    return [f"Errors are on the {pairs} pairs, and {among}.", *[THIN] * bool(verdict.not_judged)]


def _with_controls(table: Table, ranking: Ranking) -> Table:
    """For a table that starts with the rank, the method and both accuracies."""
    controls = {TITLES.get(name, name): each for name, each in controls_in(ranking).items()}
    for name, accuracies in controls.items():
        cells = [NONE, f"control: {name}", *map(percent, accuracies)]
        table.rows.append(cells + [NONE] * (len(table.columns) - len(cells)))
    notes = [
        ranking.left_out and f"Ranks are among all {len(ranking.rows) + ranking.left_out} methods.",
        floor_note(ranking.views.controlled),
        seeds_note({row.name: row.results for row in ranking.rows}),
        any(untrained_mark(row.results) for row in ranking.rows) and UNTRAINED,
    ]
    table.notes += [note for note in notes if note]
    table.terms = terms("Rank", "Accuracy", "Controlled", "As listed") | table.terms
    table.terms |= terms("Control", *controls) if controls else {}
    return table


def controls_in(ranking: Ranking) -> dict[str, tuple[float | None, float | None]]:
    """Controlled and published accuracy, strongest first. Controls do not depend on the method."""
    views = ranking.result.views
    found = {
        name: (control.accuracy.value, views.published.controls[name].accuracy.value)
        for name, control in views.controlled.controls.items()
        if control.accuracy.value is not None and name in views.published.controls
    }
    return dict(sorted(found.items(), key=lambda control: -(control[1][0] or 0)))


# The tables that `--table` names, each with what a ranking needs in order to have it.
NAMED_TABLES: Mapping[str, tuple[Callable[[Ranking], Table | None], str]] = {
    "accuracy": (accuracy_table, ""),
    "relations": (partial(accuracy_by, part="relation", view="published"), "two relations"),
    "fairness": (fairness_table, "two groups, such as races"),
    "angles": (angles_table, "embeddings and groups"),
}


def named_table(ranking: Ranking, name: str) -> Table | None:
    table = NAMED_TABLES[name][0](ranking)
    return table and _with_conditions(table, ranking)


def further_tables(ranking: Ranking) -> dict[str, Table]:
    """Every table but the main one, by a name that suits a file."""
    tables = {f"retrieval-{view}": search_table(ranking, view) for view in reversed(VIEWS)}
    tables |= {
        name: NAMED_TABLES[name][0](ranking) for name in ("fairness", "accuracy", "relations")
    }
    tables["relations-controlled"] = accuracy_by(ranking, "relation", "controlled")
    for part in ("group", "subset"):
        tables |= {f"{part}s-{view}": accuracy_by(ranking, part, view) for view in reversed(VIEWS)}
    tables["angles"] = angles_table(ranking)
    tables |= {f"ablation-{n}": table for n, table in enumerate(ablation_tables(ranking), 1)}
    return {name: _with_conditions(table, ranking) for name, table in tables.items() if table}


def _with_conditions(table: Table, ranking: Ranking) -> Table:
    notes = [*table.notes, *ranking.notes]
    return replace(table, title=f"{table.title} · {ranking.title}", notes=notes)


def tables_from_papers(rankings: Sequence[Ranking]) -> Iterator[Table]:
    for name in sorted({ranking.result.protocol for ranking in rankings}):
        protocol = installed_protocol(name)
        for table in map(published_table, protocol.spec.published if protocol else ()):
            yield replace(table, title=f"{table.title} · {name}")
