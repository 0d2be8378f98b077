"""The tables on a method's page: its figures pooled over its seeds, and each seed's own."""

from kinbench.leaderboard.ranking import Ranking, Row
from kinbench.leaderboard.tables import UNITS
from kinbench.report.details import angles_table, view_details
from kinbench.report.summary import (
    THIN,
    UNTRAINED,
    caveats,
    interval,
    marked,
    percent,
    seeds_note,
    untrained_mark,
    views_table,
)
from kinbench.report.table import Table
from kinbench.report.terms import relation_terms, terms
from kinbench.report.verdicts import verdict_of


def method_tables(row: Row, ranking: Ranking) -> list[Table]:
    mark = f"{row.name} · {ranking.title}"
    summary = views_table(f"Summary · {mark}", row.views, UNITS)
    summary.terms |= terms("Control", "AUC", "Std", "Noise floor", "Fairness gap", "Verdict")
    summary.terms |= relation_terms(row.views.published.by_relation)
    notes = (note for result in row.results for note in caveats(result))
    summary.notes += dict.fromkeys(filter(None, [seeds_note({row.name: row.results}), *notes]))
    seeds = [_seeds_table(row, mark)] if len(row.results) > 1 else []
    return [summary, *seeds, *view_details(row.views, mark), *angles_table(row.results, mark)]


def _seeds_table(row: Row, mark: str) -> Table:
    groups = row.view.by_group if len(row.view.by_group) > 1 else {}
    table = Table(f"Each seed · {mark}", ["Seed", "Controlled", "As listed"])
    table.spans = {1: "Accuracy", 2: "Accuracy"}
    table.notes = [UNTRAINED] * bool(untrained_mark(row.results))
    if groups:
        table.spans |= dict.fromkeys(range(3, 3 + len(groups)), "False matches")
        table.columns += [*(marked(*each) for each in groups.items()), "Fairness gap", "Verdict"]
        table.notes += [THIN] * bool(verdict_of(row.view).not_judged)
        table.notes.append(
            "A seed's verdict is of that seed alone. The method's is 'gap' if most seeds have "
            "one or the pooled gap's interval excludes zero, and 'small' if every seed's is."
        )
    for result in row.results:
        views = result.views
        cells = [f"{result.seed}{untrained_mark([result])}"]
        cells += [interval(views.controlled.accuracy), interval(views.published.accuracy)]
        if groups:
            view, verdict = views[views.main], verdict_of(views[views.main])
            cells += [percent(view.by_group[name].fmr.value) for name in groups]
            cells += [interval(verdict.gap), verdict.word]
        table.rows.append(cells)
    table.terms = terms(*table.spans.values(), *table.columns)
    return table
