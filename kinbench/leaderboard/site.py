"""The leaderboard as static pages, which need no server and load nothing from elsewhere."""

from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kinbench.files import digest_of, slug
from kinbench.leaderboard.answers import accuracy_phrase, answers, worst_errors
from kinbench.leaderboard.bibliography import bibliography
from kinbench.leaderboard.conditions import explained_conditions
from kinbench.leaderboard.method_tables import method_tables
from kinbench.leaderboard.methods import command_of, links_of, paper_of, source_file, summary_of
from kinbench.leaderboard.protocols import summaries
from kinbench.leaderboard.ranking import Ranking, Row
from kinbench.leaderboard.site_folder import replace_site
from kinbench.leaderboard.tables import further_tables, rank_of, ranking_table, tables_from_papers
from kinbench.report.comparison_plots import Comparer, Plotted
from kinbench.report.figures import saved, styled
from kinbench.report.html import render
from kinbench.report.latex import as_latex
from kinbench.report.summary import percent
from kinbench.report.table import Table, as_csv, records_of
from kinbench.report.terms import group_word
from kinbench.report.verdicts import verdict_of
from kinbench.runs.command import command_line

_MOST_PLOTTED = 25
_MANUAL = "manual/index.html"


class Download(NamedTuple):
    table: Table
    # What the URL calls it, when it says how the table is sorted.
    name: str
    # For each form, the file's name and its address.
    files: dict[str, tuple[str, str]]


class Picture(NamedTuple):
    title: str
    caption: str
    stem: str
    inches: float


def write_site(rankings: list[Ranking], out: Path) -> Path:
    replace_site(out, _Site(rankings, has_manual=(out / _MANUAL).is_file()).build())
    return out / "index.html"


class _Site:
    def __init__(self, rankings: list[Ranking], has_manual: bool) -> None:
        self.rankings, self.manual = rankings, has_manual and _MANUAL
        self.files: dict[str, bytes] = {}
        # Each ranking's address by its key, and each protocol's by its name.
        self.addresses: dict[str, str] = {}
        self.protocols: dict[str, str] = {}
        self.namesakes: dict[str, list[tuple[Ranking, Row]]] = {}
        for ranking in self.rankings:
            address = f"protocols/{slug(ranking.result.protocol)}.html"
            if address in self.addresses.values():
                address = f"protocols/{_stem(ranking)}.html"
            self.addresses[ranking.key] = address
            self.protocols.setdefault(ranking.result.protocol, address)
            for row in ranking.rows:
                self.namesakes.setdefault(row.name, []).append((ranking, row))

    def build(self) -> dict[str, bytes]:
        for ranking in self.rankings:
            self._add_ranking(ranking)
            for row in ranking.rows:
                self._add_method(row, ranking)
        first = self.rankings[0].rows[0].spec
        flags = {"protocol": first.protocol, "method": "my-method", "backbone": first.backbone}
        command = command_line("run", flags | {"budget": first.budget, "seed": [0, 1, 2]})
        self._add_page(
            "submit.html", "submit.html", command=command, folder=slug(first.protocol_name)
        )
        return self.files

    def _add_page(self, address: str, template: str, protocol: str = "", **values: object) -> None:
        root = "../" * address.count("/")
        shared = {"root": root, "protocols": self.protocols, "manual": self.manual}
        self.files[address] = render(template, **shared, protocol=protocol, **values).encode()

    def _download(self, table: Table, owner: str, name: str, *, inline: bool = False) -> Download:
        """Methods' pages hold their downloads `inline`, which saves writing thousands of files."""
        files = {}
        for label, suffix, text in (
            ("CSV", "csv", as_csv(records_of(table))),
            ("LaTeX", "tex", as_latex([table])),
        ):
            file = f"{owner}-{name}.{suffix}"
            if inline:
                address = f"data:text/{suffix};base64,{b64encode(text.encode()).decode()}"
            else:
                self.files[address := f"downloads/{file}"] = text.encode()
            files[label] = file, address
        return Download(table, name, files)

    def _add_ranking(self, ranking: Ranking) -> None:
        stem, protocol = _stem(ranking), ranking.result.protocol
        self.files[f"downloads/{stem}.bib"] = bibliography([ranking]).encode()
        from_papers = enumerate(tables_from_papers([ranking]), 1)
        values = {
            "ranking": ranking,
            "summary": summaries("protocol").get(protocol),
            "siblings": [
                (each, self.addresses[each.key], percent(each.rows[0].accuracy))
                for each in self.rankings
                if each.result.protocol == protocol
            ],
            "answers": answers(ranking),
            "conditions": explained_conditions(ranking),
            "methods": {
                row.name: (_address(row, ranking), summary_of(row)) for row in ranking.rows
            },
            "main": self._download(ranking_table(ranking), stem, "ranking"),
            "pictures": list(self._pictures(ranking)),
            "further": [self._download(t, stem, n) for n, t in further_tables(ranking).items()],
            "from_papers": [self._download(t, stem, f"papers-{n}") for n, t in from_papers],
            "bibtex": f"downloads/{stem}.bib",
        }
        self._add_page(self.addresses[ranking.key], "ranking.html", protocol, **values)
        if ranking is self.rankings[0]:
            self._add_page("index.html", "ranking.html", protocol, **values)

    def _pictures(self, ranking: Ranking) -> Iterator[Picture]:
        if len(rows := ranking.rows[:_MOST_PLOTTED]) < 2:
            return
        notes = ranking.notes
        if len(rows) < len(ranking.rows):
            notes.append(f"The {len(rows)} most accurate of {len(ranking.rows)} methods are shown.")
        with styled():
            methods = [Plotted(row.name, row.results, row.views) for row in rows]
            comparer = Comparer(methods, ranking.views.main, ranking.title, notes)
            drawn = {
                "fmr": (
                    f"False matches by {group_word(ranking.view.by_group)}",
                    "A fair method accepts equally many unrelated pairs in every panel.",
                    comparer.false_matches(),
                ),
                "accuracy": ("Accuracy", "Further right is better.", comparer.accuracy()),
                "tradeoff": (
                    "Accuracy against the fairness gap",
                    "The top left is best.",
                    comparer.tradeoff(),
                ),
            }
            for name, (title, caption, sheet) in drawn.items():
                if sheet:
                    stem = f"downloads/{_stem(ranking)}-{name}"
                    for form in ("svg", "pdf"):
                        self.files[f"{stem}.{form}"] = saved(sheet.figure, form)
                    yield Picture(title, caption, stem, sheet.figure.get_figwidth())

    def _add_method(self, row: Row, ranking: Ranking) -> None:
        address, links = _address(row, ranking), links_of(row)
        tables = method_tables(row, ranking)
        verdict = verdict_of(row.view)
        self._add_page(
            address,
            "method.html",
            ranking.result.protocol,
            row=row,
            ranking=ranking,
            ranking_address=self.addresses[ranking.key],
            summary=summary_of(row),
            paper=paper_of(row),
            links=links,
            source=self._source_page(row),
            rank=rank_of(row),
            accuracy=accuracy_phrase(row),
            fairness=[verdict.sentence, worst_errors(row, row.name)] if verdict.sentence else [],
            conditions=explained_conditions(ranking),
            command=command_of(row),
            tables=[
                self._download(
                    table, Path(address).stem, slug(table.title.partition(" · ")[0]), inline=True
                )
                for table in tables
            ],
            elsewhere=[
                (other.title, _address(same, other))
                for other, same in self.namesakes[row.name]
                if other is not ranking
            ],
        )

    def _source_page(self, row: Row) -> str | None:
        if not (file := source_file(row)):
            return None
        if (address := f"sources/{file.stem}.html") not in self.files:
            path, code = f"baselines/{file.parent.name}/{file.name}", file.read_text("utf-8")
            self._add_page(address, "source.html", path=path, code=code)
        return address


def _stem(ranking: Ranking) -> str:
    return f"{slug(ranking.result.protocol)}-{ranking.key[:6]}"


def _address(row: Row, ranking: Ranking) -> str:
    return f"entries/{slug(row.name)}-{digest_of([ranking.key, row.name])[:8]}.html"
