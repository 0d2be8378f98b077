"""`kinbench submit`, `verify` and `leaderboard`"""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from operator import eq
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from kinbench import registry
from kinbench.data.controlled import CONTROLLED_VERSION
from kinbench.errors import KinbenchError, unknown_name
from kinbench.files import write_text
from kinbench.leaderboard.claims import check_claims, check_seed
from kinbench.leaderboard.entry import Entry, entry_folders, write_entry
from kinbench.leaderboard.protocols import installed_protocol
from kinbench.leaderboard.ranking import Ranking, of_methods, of_protocols, rankings_of
from kinbench.leaderboard.records import flat_rows
from kinbench.leaderboard.tables import (
    NAMED_TABLES,
    further_tables,
    named_table,
    ranking_table,
    tables_from_papers,
)
from kinbench.leaderboard.verification import check_against, check_alone
from kinbench.protocol import Protocol
from kinbench.report.latex import as_latex
from kinbench.report.notebook import ShownText
from kinbench.report.table import Table, as_csv, as_markdown, as_text, records_of
from kinbench.result import Result
from kinbench.runs.dataset import Dataset
from kinbench.runs.folder import read_result, read_scores

FORMATS = ("table", "markdown", "latex", "csv", "html", "bibtex")


class Verdict(NamedTuple):
    entry: Path
    problem: str | None
    # Whether the protocol's lists were at hand, so that every figure from scores was made again.
    recomputed: bool = False


def submit(
    run: Result | str | Path, leaderboard: str | Path = "leaderboard", *, name: str | None = None
) -> Path:
    """Write a run's entry into a leaderboard folder, and return the entry's folder."""
    result = read_result(run)
    if result.grouped_by and result.folder:
        # An entry has the protocol's own groups, as the stored result does.
        result = read_result(result.folder)
    if result.validation_only:
        raise KinbenchError("This run has no test figures. Repeat it without --validation-only.")
    if result.protocol_version is None:
        raise KinbenchError(
            "These scores follow no protocol. Score the pairs that `kinbench pairs` writes, and "
            "pass them to `kinbench score --protocol`."
        )
    return write_entry(result, read_scores(result), Path(leaderboard).expanduser(), name)


def verify(
    leaderboard: str | Path = "leaderboard", *, data: str | Path | None = None
) -> list[Verdict]:
    """Check each entry against itself and, where they are at hand, against its protocol's lists."""
    protocol_named = cache(installed_protocol)

    @cache
    def lists_of(protocol: str) -> Dataset | None:
        try:
            return Dataset.from_lists(protocol, data) if protocol_named(protocol) else None
        except KinbenchError:
            return None

    # Entries come protocol by protocol.
    @lru_cache(2)
    def pairs_of(protocol: str, trained: bool) -> pd.DataFrame:
        dataset = lists_of(protocol)
        assert dataset is not None
        return dataset.all_evaluation_pairs(trained)

    def recompute(entry: Entry) -> bool:
        dataset, spec = lists_of(entry.result.protocol), entry.spec
        versions = spec.protocol_version, spec.controlled_version
        if not dataset or versions != (dataset.protocol.spec.version, CONTROLLED_VERSION):
            return False
        if dataset.lists_digest == spec.lists_digest:
            trained = entry.result.training is not None and entry.result.trained_on is None
            check_against(entry, dataset, pairs_of(spec.protocol_name, trained))
            return True
        blobs = (
            {role: each.blob for role, each in lists.items()}
            for lists in (entry.result.provenance.lists, dataset.root.lists)
        )
        if spec.official_lists and eq(*blobs):
            raise KinbenchError("It claims official lists, and its pairs are not theirs.")
        return False

    verdicts, sound = [], list[Entry]()
    for folder in entry_folders(Path(leaderboard).expanduser()):
        try:
            entry = Entry.read(folder)
            check_claims(entry, _protocol_of(entry.result, protocol_named(entry.result.protocol)))
            check_seed(entry, sound)
            check_alone(entry)
            verdicts.append(Verdict(folder, None, recompute(entry)))
            sound.append(entry)
        except (KinbenchError, TypeError, ValueError) as error:
            verdicts.append(Verdict(folder, str(error)))
    return verdicts


def _protocol_of(result: Result, protocol: Protocol | None) -> Protocol | None:
    """Another version of a plugin may have had other lists. kinbench's own have not changed."""
    if not protocol:
        return None
    own = result.protocol in registry.built_in("protocol")
    return protocol if own or protocol.spec.version == result.protocol_version else None


def leaderboard(
    folder: str | Path = "leaderboard",
    *,
    protocol: str | Sequence[str] = (),
    method: str | Sequence[str] = (),
    table: str | None = None,
    format: str = "table",
    out: str | Path | None = None,
) -> str | Path:
    """The leaderboard as text or, with `out`, the file written.

    `protocol` and `method` keep only the rows of those names; ranks stay those of the whole
    ranking. `table` is accuracy, relations, fairness or angles, and gives that table alone for each
    ranking that is left. The format `html` writes a site's folder, or with `table` a single page.
    `bibtex` gives the references of the datasets and methods.

    Example:
        kinbench.leaderboard(protocol="kinrace", table="fairness", format="latex")
    """
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    with _collector_paused():
        rankings = _rankings_in(folder, protocol, method, table)
        if format == "html" and not table:
            from kinbench.leaderboard.site import write_site

            return write_site(rankings, Path(out or "site").expanduser())
    text = _written(rankings, table, format)
    if out is None:
        return text
    if Path(out).expanduser().is_dir():
        raise KinbenchError(f"{out} is a folder. Give --out the name of a file.")
    write_text(Path(out).expanduser(), text)
    return Path(out)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Entries are millions of small objects that all stay in use. Scanning them frees nothing."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def tables_in(
    folder: str | Path,
    protocol: str | Sequence[str] = (),
    method: str | Sequence[str] = (),
    table: str | None = None,
) -> list[Table]:
    return _tables(_rankings_in(folder, protocol, method, table), table)


def _written(rankings: list[Ranking], table: str | None, format: str) -> str:
    if format == "bibtex":
        from kinbench.leaderboard.bibliography import bibliography

        return bibliography(rankings)
    if format == "csv" and not table:
        return as_csv(flat_rows(rankings))
    tables = _tables(rankings, table)
    match format:
        case "csv":
            return as_csv([record for each in tables for record in records_of(each)])
        case "latex":
            return as_latex(tables, shrink=not table)
        case "html":
            from kinbench.report.html import tables_page

            return tables_page(tables)
    return ShownText.of((as_markdown if format == "markdown" else as_text)(tables), tables)


def _tables(rankings: list[Ranking], name: str | None) -> list[Table]:
    if name:
        return [table for ranking in rankings if (table := named_table(ranking, name))]
    further = [table for ranking in rankings for table in further_tables(ranking).values()]
    return [*map(ranking_table, rankings), *further, *tables_from_papers(rankings)]


def _rankings_in(
    folder: str | Path,
    protocol: str | Sequence[str],
    method: str | Sequence[str],
    table: str | None,
) -> list[Ranking]:
    if table is not None and table not in NAMED_TABLES:
        raise unknown_name("table", table, NAMED_TABLES)
    protocols, methods = ([each] if isinstance(each, str) else each for each in (protocol, method))
    entries = [Entry.read(each) for each in entry_folders(Path(folder).expanduser())]
    rankings = of_methods(rankings_of(of_protocols(entries, protocols)), methods)
    if table and not (rankings := [each for each in rankings if named_table(each, table)]):
        raise KinbenchError(
            f"These entries have no '{table}' table, which needs {NAMED_TABLES[table][1]}. Choose "
            "another --table or --protocol."
        )
    return rankings
