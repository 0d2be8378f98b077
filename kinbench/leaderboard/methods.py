"""What the leaderboard says of a row's method: its summary, its links and its command."""

import importlib.util
import re
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from kinbench import registry
from kinbench.leaderboard.protocols import summaries
from kinbench.leaderboard.ranking import Row

_WEB_ADDRESS = re.compile(r"https?://[^\s\x00-\x1f]+", re.IGNORECASE)
_ARXIV = re.compile(r"arXiv:(\d{4}\.\d{4,5})")


def paper_of(row: Row) -> str | None:
    """A method without one says 'none', and may go on after a semicolon."""
    paper = row.result.about.paper if row.result.about else "none"
    return None if paper.partition(";")[0].strip().lower() == "none" else paper


def summary_of(row: Row) -> str:
    """Older entries record none, so that of the built-in method stands in."""
    about, spec = row.result.about, row.spec
    summary = (about and about.summary) or (source_file(row) and summaries("method")[spec.method])
    parts = [
        summary and summary.replace("`", ""),
        spec.selection == "std"
        and "This row is the checkpoint whose groups' accuracies differ least.",
        spec.scored_outside and "Scored outside kinbench.",
    ]
    return " ".join(each for each in parts if each)


def links_of(row: Row) -> dict[str, str]:
    """The entry's web addresses, by their labels. Any other kind of address could run a script."""
    if not (about := row.result.about):
        return {}
    arxiv = _ARXIV.search(about.paper)
    links = {
        "Paper": about.url or (arxiv and f"https://arxiv.org/abs/{arxiv[1]}"),
        "Authors' code": about.source,
    }
    return {label: url for label, url in links.items() if url and _WEB_ADDRESS.fullmatch(url)}


def source_file(row: Row) -> Path | None:
    """The file of a built-in method, found without importing it."""
    return None if row.spec.scored_outside else _built_in_files().get(row.spec.method)


@cache
def _built_in_files() -> dict[str, Path]:
    entries = entry_points(group="kinbench.methods")
    specs = {n: importlib.util.find_spec(entries[n].module) for n in registry.built_in("method")}
    return {name: Path(spec.origin) for name, spec in specs.items() if spec and spec.origin}


def command_of(row: Row) -> str:
    """One command for all the seeds where that is possible, and else one for each."""
    specs = [entry.spec for entry in row.entries]
    seeds = [spec.seed for spec in specs]
    together = {spec.model_copy(update={"seed": seeds}).command for spec in specs}
    if len(together) == 1 and not (row.spec.source or row.spec.scored_outside):
        return together.pop()
    return "\n".join(spec.command_with_training for spec in specs)
