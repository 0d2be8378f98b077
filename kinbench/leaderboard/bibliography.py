"""The BibTeX of the datasets and methods in some rankings."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import bibtexparser
from bibtexparser.model import Entry

from kinbench.files import digest_of, slug
from kinbench.leaderboard.methods import paper_of
from kinbench.leaderboard.protocols import installed_protocol
from kinbench.leaderboard.ranking import Ranking, Row
from kinbench.report.latex import escape
from kinbench.report.table import one_line

# A reader's LaTeX runs whatever an entry's fields hold, so they may use these commands only.
_HARMLESS = re.compile(
    r"""\\([`'^"~=.&%$#_ -]|(?:[a-zA-Z]|aa|AA|ae|AE|oe|OE|ss|url|emph|textit|textbf)(?![a-zA-Z]))"""
)
_KEY = re.compile(r"[\w:./+-]+", re.ASCII)
# What cannot be parsed is replaced here, and needs no warning.
logging.getLogger("bibtexparser").addHandler(logging.NullHandler())

type Reference = tuple[str, str, tuple[tuple[str, str], ...]]


def bibliography(rankings: Sequence[Ranking]) -> str:
    """Each reference once, under a comment that names what it is for."""
    users: dict[Reference, dict[str, None]] = {}
    results = [ranking.result for ranking in rankings]
    for name in dict.fromkeys(n for each in results for n in (each.protocol, each.trained_on) if n):
        protocol = installed_protocol(name)
        for text in protocol.bibtex(name) if protocol else ():
            for reference in _parsed(text):
                users.setdefault(reference, {})[name] = None
    rows = [row for ranking in rankings for row in ranking.rows]
    # Older entries lack the BibTeX that newer ones of the same paper have.
    known = {paper_of(row): found for row in rows if (found := _given_by(row))}
    for row in rows:
        for reference in _given_by(row) or _from_title(row, known):
            users.setdefault(reference, {})[row.name] = None
    return "\n".join(_written(_merged(users))) or "% These entries name nothing to cite.\n"


def _given_by(row: Row) -> Sequence[Reference]:
    return _parsed(about.bibtex) if (about := row.result.about) and about.bibtex else ()


def _from_title(row: Row, known: dict[str | None, Sequence[Reference]]) -> Sequence[Reference]:
    if not (paper := paper_of(row)):
        return ()
    # BibTeX counts even escaped braces.
    title = escape(paper.replace("{", "(").replace("}", ")"))
    return known.get(paper) or [("misc", slug(paper)[:30].strip("-"), (("title", f"{{{title}}}"),))]


@lru_cache(1024)
def _parsed(text: str) -> Sequence[Reference]:
    """Nothing, unless all of it is well formed and harmless."""
    library = bibtexparser.parse_string(text)
    if library.failed_blocks or not all(map(_is_harmless, library.entries)):
        return ()
    return [
        (
            entry.entry_type,
            entry.key,
            tuple((field.key, " ".join(str(field.value).split())) for field in entry.fields),
        )
        for entry in library.entries
    ]


def _is_harmless(entry: Entry) -> bool:
    names = [entry.entry_type, entry.key, *(field.key for field in entry.fields)]
    values = " ".join(_HARMLESS.sub("", str(field.value)) for field in entry.fields)
    # TeX reads ^^5c as a backslash.
    commands = "\\" in values or "^^" in values
    return (
        all(map(_KEY.fullmatch, names)) and not commands and values.count("{") == values.count("}")
    )


def _merged(users: dict[Reference, dict[str, None]]) -> dict[Reference, dict[str, None]]:
    """One paper is cited once, even if a dataset and a method spell its entry differently."""
    merged: dict[Reference, dict[str, None]] = {}
    first: dict[str, Reference] = {}
    for reference, names in users.items():
        _, key, fields = reference
        title = next((value for name, value in fields if name.lower() == "title"), str(fields))
        same = first.setdefault(key + re.sub(r"\W", "", title).lower(), reference)
        merged.setdefault(same, {}).update(names)
    return merged


def _written(users: dict[Reference, dict[str, None]]) -> Iterator[str]:
    keys = set()
    for (kind, key, fields), names in users.items():
        if key.lower() in keys:
            key += f"-{digest_of(fields)[:4]}"
        keys.add(key.lower())
        # BibTeX starts an entry at any @, even in a comment.
        comment = one_line(", ".join(names)).replace("@", " at ")
        body = ",\n".join(f"  {name} = {{{one_line(value)}}}" for name, value in fields)
        yield f"% For {comment}\n@{kind}{{{key},\n{body}\n}}\n"
