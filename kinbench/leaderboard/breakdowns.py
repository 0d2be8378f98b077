"""A ranking's figures taken apart, in the shapes that the papers print."""

from collections.abc import Iterator
from itertools import groupby

from kinbench.leaderboard.methods import paper_of
from kinbench.leaderboard.ranking import Ranking, Row
from kinbench.report.details import ANGLES, angle_label, angle_notes, mean_angles
from kinbench.report.summary import SEARCH, THIN, marked, percent
from kinbench.report.table import NONE, Table
from kinbench.report.terms import VIEW_LABELS, group_word, relation_terms, terms
from kinbench.result import VIEWS, ViewName
from kinbench.stats.retrieval import RANKS

_FEWEST_VARIANTS = 3
# The order of RFIW's tables. Other relations follow these.
_RFIW_ORDER = ("bb", "ss", "sibs", "fs", "fd", "ms", "md", "gfgd", "gmgd", "gfgs", "gmgs")


def accuracy_by(ranking: Ranking, part: str, view: ViewName) -> Table | None:
    """`part` is group, relation or subset."""
    field = f"by_{part}"
    cells = getattr(ranking.views[view], field)
    if len(cells) < 2:
        return None
    headings = {name: name for name in cells}
    explained = terms(VIEW_LABELS[view], "Avg")
    if part == "relation":
        headings = {tag: tag.upper() for tag in (*_RFIW_ORDER, *cells) if tag in cells}
        explained |= relation_terms(headings)
    spread = ["Std", "Noise floor"] if part == "group" else []
    table = Table(
        f"Accuracy (%) by {group_word(cells) if spread else part}, {VIEW_LABELS[view].lower()}",
        ["Method", *(marked(text, cells[name]) for name, text in headings.items()), "Avg", *spread],
        notes=[THIN] * any(cell.too_few_families for cell in cells.values()),
        terms=explained | terms(*spread),
    )
    for row in ranking.rows:
        shown = row.views[view]
        values = [getattr(shown, field)[name].accuracy.value for name in headings]
        values.append(shown.accuracy.value)
        values += [shown.group_std.value, shown.noise_floor.expected] if spread else []
        table.rows.append([row.name, *map(percent, values)])
    return table


def angles_table(ranking: Ranking) -> Table | None:
    """As in KFC's paper: a column for each race and their std, and two rows for each method."""
    if not (groups := max((row.result.angles for row in ranking.rows), key=len)):
        return None
    return Table(
        "Angles in degrees",
        ["Method", "Angle", *(angle_label(*each) for each in groups.items()), "Std"],
        [
            [row.name, kind, *mean_angles(row.results, kind, groups)]
            for row in ranking.rows
            for kind in ANGLES
        ],
        [*angle_notes(groups), "KFC's paper gives no formula, so its angles are not comparable."],
        labels=2,
        terms=terms(*ANGLES, "Std"),
    )


def _search(row: Row, view: str, figure: str, group: str | None = None) -> float | None:
    found = row.views[view].retrieval
    return getattr(found.by_group[group] if group else found, figure).value if found else None


def search_table(ranking: Ranking, view: ViewName) -> Table | None:
    if not (found := ranking.views[view].retrieval):
        return None
    columns: dict[str, tuple[str, str | None]] = {
        "mAP": ("map", None),
        **{f"Rank {k}": (f"rank_{k}", None) for k in RANKS},
        **{marked(f"{name} mAP", each): ("map", name) for name, each in found.by_group.items()},
    }
    rows = [
        [row.name, *(percent(_search(row, view, *each)) for each in columns.values())]
        for row in ranking.rows
    ]
    rows.append(
        ["control: same group", percent(found.same_group_map), *[NONE] * (len(columns) - 1)]
    )
    return Table(
        f"Retrieval, {VIEW_LABELS[view].lower()}",
        ["Method", *columns],
        rows,
        [SEARCH, THIN],
        terms=terms("mAP", "Rank k", "same group"),
    )


def ablation_tables(ranking: Ranking) -> Iterator[Table]:
    """For each paper with several variants here, a table of the settings that tell them apart."""

    def paper(row: Row) -> str:
        return paper_of(row) or ""

    for source, group in groupby(sorted(ranking.rows, key=paper), key=paper):
        rows = list(group)
        configs = [row.result.provenance.config for row in rows]
        keys = [
            key
            for key in configs[0]
            if all(key in each for each in configs)
            and len({str(each[key]) for each in configs}) > 1
        ]
        if not source or len(rows) < _FEWEST_VARIANTS or not keys:
            continue
        figures = ["Avg", "Std"] * len(VIEWS)
        table = Table(
            "Ablation",
            ["Method", *keys, *figures],
            notes=[f"Variants of {source}, as measured here."],
            labels=1 + len(keys),
            spans=dict(
                enumerate((VIEW_LABELS[view] for view in VIEWS for _ in range(2)), 1 + len(keys))
            ),
            terms=terms(*VIEW_LABELS.values(), "Avg", "Std"),
        )
        for row, config in zip(rows, configs, strict=True):
            values = [
                estimate.value
                for view in VIEWS
                for estimate in (row.views[view].accuracy, row.views[view].group_std)
            ]
            table.rows.append(
                [row.name, *(str(config[key]) for key in keys), *map(percent, values)]
            )
        table.rows.sort(key=lambda cells: (cells[1 : 1 + len(keys)], cells[0]))
        yield table
