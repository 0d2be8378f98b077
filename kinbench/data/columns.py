"""Finds a list's header, and tells which column has which role."""

import re
from collections.abc import Callable, Mapping

import pandas as pd

from kinbench.data.delimited import HEAD_LINES, NUMBER, plain_integer, under_header
from kinbench.data.names import IMAGE_SUFFIXES
from kinbench.data.pairs import COMPANIONS, FACES
from kinbench.data.vocabulary import (
    COLUMN_NAMES,
    LABELS,
    RACES,
    TRIPLE_NAMES,
    column_name,
    hyphenated,
    plain_text,
)
from kinbench.errors import KinbenchError, examples, unknown_name

type Test = Callable[[str], object]
_SAMPLE_ROWS = 500
_MOST = 0.9


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _is_path(cell: str) -> bool:
    return _is_image(cell) or bool(re.search(r"[^\W\d].*\w[/\\]+\w", cell))


def is_label(cell: str) -> bool:
    return hyphenated(plain_integer(cell)) in LABELS


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell, re.IGNORECASE))


def _is_race(cell: str) -> bool:
    return set(cell.upper().split("&")) <= set(RACES) or cell.title() in RACES.values()


class Columns:
    """A table's columns, known by their places. `roles` says which has which role."""

    def __init__(self, source: object, rows: pd.DataFrame, given: Mapping[str, str]) -> None:
        """`given` are the user's choices: for a role, a column's name or number, or "" for none."""
        self.source = source
        header, start = _find_start(rows, given)
        self.has_header = header is not None and not rows.loc[header].str.fullmatch(r"\d*").all()
        if header is None:
            self.table = rows[~rows[0].str.startswith("#")].loc[start:]
        else:
            self.table = under_header(source, rows, header)
        if self.table.empty:
            raise KinbenchError(f"{source} lists no pairs.")
        self.headers = [str(name) if self.has_header else "" for name in self.table.columns]
        self.names = [column_name(header) for header in self.headers]
        sample = self.table.iloc[:: 1 + len(self.table) // _SAMPLE_ROWS]
        self._samples = [[cell for cell in cells.tolist() if cell] for _, cells in sample.items()]
        self.roles: dict[str, int | None] = {}
        for role, name in given.items():
            self.roles[role] = self._place_of(role, name) if name else None

    def __contains__(self, role: str) -> bool:
        return self.roles.get(role) is not None

    def __getitem__(self, role: str) -> pd.Series:
        return self.table.iloc[:, self.roles[role]].rename(role)

    def name_of(self, role: str) -> str:
        return self.names[self.roles[role] or 0]

    def unused(self, test: Test | None = None) -> list[int]:
        """The columns that have no role, or those of them whose values nearly all pass a test."""
        free = [
            at for at, cells in enumerate(self._samples) if cells and at not in self.roles.values()
        ]
        return [at for at in free if test is None or self._share(at, test) >= _MOST]

    def assign(self, is_relation: Test, *, scored: bool) -> None:
        """Give each role its column: by name where there is a header, and else by content."""
        tests: dict[str, Test] = {"label": is_label, "relation": is_relation, "score": is_number}
        triple = all(self._named(pattern) for pattern in TRIPLE_NAMES.values())
        for role, pattern in (COLUMN_NAMES | (TRIPLE_NAMES if triple else {})).items():
            if scored or role != "score":
                self.assign_by_name(role, pattern, tests.get(role))
        self._assign_faces(is_relation)
        if not self.has_header:
            self._assign_by_content(is_relation, scored)

    def assign_by_name(self, role: str, pattern: str, test: Test | None = None) -> None:
        found = self._named(role)
        if not found:
            found = [at for at in self._named(pattern) if at in self.unused()]
            if role in (*FACES, COMPANIONS):
                if len(self.unused(_is_path)) + sum(side in self for side in FACES) > 1:
                    found = [at for at in found if at in self.unused(_is_path)]
                found = [at for at in found if at in self.unused(_is_image)] or found
            elif test:
                found = [at for at in found if self._share(at, test)]
                found = [at for at in found if at in self.unused(test)] or found
            if role == "score":
                found = [at for at in found if at not in self.unused(is_label)] or found
        self._settle(role, found)

    def titles(self, places: list[int] | range) -> str:
        return examples([self._title(at) for at in places], 20)

    def unsettled(self, problem: str, role: str) -> KinbenchError:
        return KinbenchError(
            f"{self.source} {problem} Its columns are: {self.titles(range(len(self.names)))}. "
            f"Choose one by name or number with --column {role}=NAME, or under [columns] in a "
            "protocol's TOML file."
        )

    def _title(self, at: int) -> str:
        example = f"{at + 1} (such as '{self.table.iloc[0, at][:40]}')"
        return f"'{self.headers[at][:40]}'" if self.headers[at] else example

    def _share(self, at: int, test: Test) -> float:
        return sum(bool(test(cell)) for cell in self._samples[at]) / max(len(self._samples[at]), 1)

    def _named(self, pattern: str) -> list[int]:
        free = (at for at in range(len(self.names)) if at not in self.roles.values())
        return [at for at in free if re.fullmatch(pattern, self.names[at])]

    def _place_of(self, role: str, name: str) -> int:
        if role not in COLUMN_NAMES:
            raise unknown_name("column role", role, COLUMN_NAMES)
        found = [
            at for at, header in enumerate(self.headers) if plain_text(header) == plain_text(name)
        ]
        found = found or self._named(re.escape(column_name(name) or name))
        if not found and name.isdecimal() and 0 < int(name) <= len(self.names):
            found = [int(name) - 1]
        # One choice serves all of a command's files, and some may have the usual name.
        if len(found := found or self._named(role)) != 1:
            raise self.unsettled(f"has {len(found) or 'no'} columns named '{name}'.", role)
        return found[0]

    def _settle(self, role: str, found: list[int]) -> None:
        if role not in self.roles and len(found) > 1:
            raise self.unsettled(f"could have its {role} in any of {self.titles(found)}.", role)
        if found:
            self.roles.setdefault(role, found[0])

    def _assign_faces(self, is_relation: Test) -> None:
        open_sides = [side for side in FACES if side not in self]
        found = self.unused(_is_image)
        found = found if len(found) >= len(open_sides) else self.unused(_is_path)
        if not found and not self.has_header:
            # Bare names come before the relation or the label, and may come after an index.
            later = [at for at in (*self.unused(is_relation), *self.unused(is_label)) if at > 1]
            found = [at for at in self.unused() if at < min(later, default=0)]
            found = found[1:] if len(found) > 2 and found[0] in self.unused(is_number) else found
        if len(found) == 3 == len(open_sides) + 1 and self.unused(_is_triple_tag):
            open_sides.insert(1, COMPANIONS)
        if open_sides and len(found) != len(open_sides):
            raise self.unsettled("does not show which columns name the two faces.", open_sides[0])
        self.roles |= dict(zip(open_sides, found, strict=False))

    def _assign_by_content(self, is_relation: Test, scored: bool) -> None:
        after_faces = max(self.roles[side] or 0 for side in FACES) + 1
        labels = self.unused(is_label)
        # The released lists go on with the relation and the label, whatever else follows.
        if after_faces + 1 in labels and after_faces not in self.unused(is_number) + labels:
            self._settle("relation", [at for at in self.unused() if at == after_faces])
            labels = [after_faces + 1]
        self._settle("label", [at for at in labels if at >= after_faces] or labels)
        self._settle("relation", self.unused(is_relation))
        self._settle("group", self.unused(_is_race))
        if scored:
            self._settle("score", [at for at in self.unused(is_number) if at >= after_faces])
        # A count before the faces is no news.
        self._settle("number", [at for at in self.unused(str.isdecimal) if at == 0])


def _is_triple_tag(cell: str) -> bool:
    return cell.lower() in ("fms", "fmd")


def _find_start(rows: pd.DataFrame, given: Mapping[str, str]) -> tuple[int | None, int]:
    """The header's line, if there is one, and else the first line of the data."""
    head = rows.head(HEAD_LINES)
    # A header may leave the index's column unnamed.
    width = head.ne("").sum(axis=1) + (head[0] == "")
    full, comment = width >= width.median(), head[0].str.startswith("#")
    data = ~comment & (head.map(_is_image).any(axis=1) | (head.map(_is_path).sum(axis=1) > 1))
    for line, row in head[~data.cummax() & (width >= width.median() - 1)].iterrows():
        named = all(_names_side(row, side, given.get(side, side)) for side in FACES)
        if named and not any(map(is_number, row)):
            return line, line + 1
    if not data.any():
        data = ~comment & full & head.map(_is_value).any(axis=1)
    start = data.idxmax()
    above = head.index[full & ~comment & (head.index < start)]
    return (above[-1] if len(above) else None), start


def _names_side(row: pd.Series, side: str, chosen: str) -> bool:
    pattern = f"{COLUMN_NAMES[side]}|{TRIPLE_NAMES[side]}|{re.escape(column_name(chosen))}"
    return any(re.fullmatch(pattern, column_name(cell)) for cell in row if cell)


def _is_value(cell: str) -> bool:
    return is_number(cell) or _is_path(cell) or cell.lower() in ("true", "false", "yes", "no")
