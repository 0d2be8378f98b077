"""The leaderboard as static pages, which need no server and load nothing from elsewhere."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from kinbench.files import digest_of, slug, write_text
from kinbench.leaderboard.ranking import Ranking, Row
from kinbench.leaderboard.tables import (
    paper_shaped_tables,
    ranking_table,
    tables_from_papers,
)
from kinbench.report.details import detail_tables
from kinbench.report.figures import figure, series
from kinbench.report.html import templates
from kinbench.report.summary import result_table
from kinbench.result import Estimate
from kinbench.stats.fairness import judged


def write_site(rankings: list[Ranking], out: Path) -> Path:
    sections = []
    for ranking in rankings:
        links = {}
        for row in ranking.rows:
            links[row.name] = (
                f"entries/{slug(row.name)}-{digest_of([ranking.key, row.name])[:8]}.html"
            )
            seeds = [
                (entry, result_table(entry.result), detail_tables(entry.result))
                for entry in row.entries
            ]
            page = (
                templates()
                .get_template("entry.html")
                .render(row=row, title=ranking.title, seeds=seeds)
            )
            write_text(out / links[row.name], page)
        sections.append(
            {
                "id": f"{slug(ranking.result.protocol)}-{ranking.key[:6]}",
                "result": ranking.result,
                "ranking": ranking_table(ranking),
                "tables": paper_shaped_tables(ranking),
                "links": links,
                "plot": _plot(ranking),
            }
        )
    index = templates().get_template("leaderboard.html")
    write_text(
        out / "index.html",
        index.render(sections=sections, from_papers=tables_from_papers(rankings)),
    )
    return out / "index.html"


def _gap(row: Row) -> Estimate:
    return row.views["controlled"].fairness.gap or Estimate()


def _plot(ranking: Ranking) -> dict[str, object] | None:
    rows = [row for row in ranking.rows if _gap(row).value is not None]
    if not rows:
        return None
    return {
        "url": figure(partial(_draw, rows=rows), ranking.result.standing, height=4.4),
        "names": [row.name for row in rows],
        "groups": list(judged(rows[0].views["controlled"].by_group)),
    }


def _draw(axes: Axes, rows: list[Row]) -> None:
    def columns(estimates: list[Estimate]) -> np.ndarray:
        return 100 * np.array([(each.value, each.low, each.high) for each in estimates], float).T

    gap = columns([_gap(row) for row in rows])
    accuracy = columns([row.views["controlled"].accuracy for row in rows])
    axes.hlines(accuracy[0], gap[1], gap[2], color="#c4c4c4", linewidth=0.8)
    axes.vlines(gap[0], accuracy[1], accuracy[2], color="#c4c4c4", linewidth=0.8)
    axes.plot(gap[0], accuracy[0], markersize=4, **series(0))
    for number, point in enumerate(zip(gap[0], accuracy[0], strict=True), 1):
        axes.annotate(str(number), point, xytext=(3, 2), textcoords="offset points", fontsize=8)
    axes.set(xlabel="Fairness gap (points; lower is fairer)", ylabel="Controlled accuracy (%)")
