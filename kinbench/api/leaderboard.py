"""`kinbench submit`, `verify` and `leaderboard`"""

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
from kinbench.leaderboard.ranking import Ranking, rankings_of
from kinbench.leaderboard.tables import (
    flat_rows,
    paper_shaped_tables,
    ranking_table,
    tables_from_papers,
)
from kinbench.leaderboard.verification import check_against, check_alone
from kinbench.protocol import Protocol
from kinbench.report.table import Table, as_csv, as_latex, as_markdown, as_text
from kinbench.result import Result
from kinbench.runs.dataset import Dataset, load_protocol
from kinbench.runs.folder import read_result, read_scores

_WRITERS = {"table": as_text, "markdown": as_markdown, "latex": as_latex}
FORMATS = (*_WRITERS, "csv", "html")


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
    installed = {each.name for each in registry.installed("protocol")}

    @cache
    def lists_of(protocol: str) -> Dataset | None:
        try:
            # Only an installed protocol is loaded: an entry must not be able to name a file to run.
            return Dataset.from_lists(protocol, data) if protocol in installed else None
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
            check_claims(entry, _protocol_of(entry.result, installed))
            check_seed(entry, sound)
            check_alone(entry)
            verdicts.append(Verdict(folder, None, recompute(entry)))
            sound.append(entry)
        except (KinbenchError, TypeError, ValueError) as error:
            verdicts.append(Verdict(folder, str(error)))
    return verdicts


def _protocol_of(result: Result, installed: set[str]) -> Protocol | None:
    """Another version of a plugin may have had other lists. kinbench's own have not changed."""
    if result.protocol not in installed:
        return None
    try:
        protocol = load_protocol(result.protocol)[1]
    except KinbenchError:
        return None
    own = result.protocol in registry.built_in("protocol")
    return protocol if own or protocol.spec.version == result.protocol_version else None


def leaderboard(
    folder: str | Path = "leaderboard", *, format: str = "table", out: str | Path | None = None
) -> str | Path:
    """The leaderboard as text or, with `out`, the file written. `html` writes a site's folder."""
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    if format == "html":
        from kinbench.leaderboard.site import write_site

        return write_site(_rankings_in(folder), Path(out or "site").expanduser())
    text = (
        as_csv(flat_rows(_rankings_in(folder)))
        if format == "csv"
        else _WRITERS[format](tables_in(folder))
    )
    if out is None:
        return text
    write_text(Path(out).expanduser(), text)
    return Path(out)


def tables_in(folder: str | Path) -> list[Table]:
    rankings = _rankings_in(folder)
    in_detail = [table for ranking in rankings for table in paper_shaped_tables(ranking)]
    return [*map(ranking_table, rankings), *in_detail, *tables_from_papers(rankings)]


def _rankings_in(folder: str | Path) -> list[Ranking]:
    return rankings_of(map(Entry.read, entry_folders(Path(folder).expanduser())))
