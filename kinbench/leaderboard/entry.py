"""A leaderboard entry: a result, its scores and its counts, with no image name or local path."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from kinbench.data.pairs import FAMILIES, side_codes
from kinbench.errors import KinbenchError
from kinbench.files import digest_of, file_digest, slug, write_text
from kinbench.progress import say
from kinbench.result import SCHEMA_VERSION, VIEWS, Record, Result, read_record
from kinbench.runs.command import setting_words
from kinbench.runs.folder import MAX_TABLE_ROWS, SCORES, read_table, write_table
from kinbench.runs.provenance import provenance_fields, spec_of
from kinbench.runs.spec import RunSpec
from kinbench.stats.views import decided_pairs

ENTRY_VERSION = 2
ENTRY, COUNTS = "entry.json", "counts.parquet"
SCORE_COLUMNS = ["fold", "role", "view", "label", "score"]
CELL_COLUMNS = ["view", "subset", "group", "relation", "label", *FAMILIES]


class Stored(Record):
    schema_version: int = ENTRY_VERSION
    name: str
    result: Result
    files: dict[str, str]
    # Of everything above. It shows that a figure was edited; it is not a signature.
    checksum: str = ""


@dataclass(frozen=True)
class Entry:
    folder: Path
    name: str
    result: Result
    spec: RunSpec

    @classmethod
    def read(cls, folder: Path) -> Entry:
        stored = read_record(Stored, folder / ENTRY, ENTRY_VERSION)
        fields = json.loads((folder / ENTRY).read_bytes())
        if fields.pop("checksum", None) != digest_of(fields):
            raise KinbenchError(f"{folder / ENTRY} was edited after it was submitted.")
        for file in (SCORES, COUNTS):
            if not (folder / file).is_file() or file_digest(folder / file) != stored.files.get(
                file
            ):
                raise KinbenchError(
                    f"{folder / file} is missing, or changed after it was submitted."
                )
        return cls(folder, stored.name, stored.result, spec_of(stored.result))

    def scores(self) -> pd.DataFrame:
        return read_table(self.folder / SCORES, SCORE_COLUMNS)

    def counts(self, columns: Sequence[str] = CELL_COLUMNS) -> pd.DataFrame:
        counts = read_table(self.folder / COUNTS, [*columns, "pairs", "errors"])
        pairs, errors = counts["pairs"].to_numpy(), counts["errors"].to_numpy()
        possible = (pairs > 0) & (errors >= 0) & (errors <= pairs)
        if not possible.all() or pairs.astype(float).sum() > MAX_TABLE_ROWS:
            raise KinbenchError(f"{self.folder / COUNTS} holds impossible counts.")
        return counts

    def cells_and_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's two families and size, and its errors. Text takes far longer to read."""
        numbers = self.counts(FAMILIES).to_numpy()
        return numbers[:, :-1], numbers[:, -1]


def entry_folders(leaderboard: Path) -> list[Path]:
    if not leaderboard.is_dir():
        raise KinbenchError(f"There is no folder {leaderboard}. `kinbench submit RUN` starts one.")
    folders = {file.parent for name in (ENTRY, COUNTS) for file in leaderboard.rglob(name)}
    if found := sorted(
        folder for folder in folders if not folder.parent.name.startswith(".partial-")
    ):
        return found
    raise KinbenchError(f"{leaderboard} has no entries. Add one with `kinbench submit RUN`.")


def counts_of(scores: pd.DataFrame) -> pd.DataFrame:
    """Pairs and errors for each pair of families, which are known by number only."""
    decided = pd.concat((decided_pairs(scores, view) for view in VIEWS), ignore_index=True)
    decided[FAMILIES[0]], decided[FAMILIES[1]], _ = side_codes(decided, FAMILIES)
    return decided.groupby(CELL_COLUMNS)["wrong"].agg(pairs="size", errors="sum").reset_index()


def pairs_from(counts: pd.DataFrame, view: str) -> pd.DataFrame:
    """A row for each counted pair."""
    counts = counts[counts["view"].eq(view)].reset_index(drop=True)
    pairs = counts.loc[counts.index.repeat(counts["pairs"])].reset_index(drop=True)
    return pairs.assign(
        wrong=errors_by_pair(counts["pairs"].to_numpy(), counts["errors"].to_numpy())
    )


def errors_by_pair(pairs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each cell's errors, given to its first pairs. A mean over seeds leaves a fraction."""
    place_in_cell = np.arange(pairs.sum()) - np.repeat(pairs.cumsum() - pairs, pairs)
    return (np.repeat(errors, pairs) - place_in_cell).clip(0, 1).astype(float)


def same_scores(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    """To within rounding."""
    scores = one["score"], other["score"]
    return len(one) == len(other) and np.allclose(*scores, 1e-6, 1e-4 * scores[0].std())


def write_entry(result: Result, scores: pd.DataFrame, leaderboard: Path, name: str | None) -> Path:
    spec = spec_of(result).without_paths()
    cleaned = {key: value for key, value in provenance_fields(spec).items() if value is not None}
    provenance = result.provenance.model_copy(
        update=cleaned | {"command": spec.command_with_training}
    )
    result = result.model_copy(update={"provenance": provenance, "schema_version": SCHEMA_VERSION})
    changed = " ".join(setting_words(spec.settings))
    name = (name or (f"{result.method} ({changed})" if changed else result.method)).strip()
    stem = f"{slug(name)}-{digest_of([spec.conditions, name])[:6]}"
    folder = leaderboard / "entries" / slug(result.protocol) / f"{stem}-seed{result.seed}"
    for other in map(Entry.read, sorted(folder.parent.glob(f"{slug(name)}-??????-seed*"))):
        if (other.name, other.spec.conditions) != (name, spec.conditions):
            continue
        if other.spec.variant != spec.variant:
            difference = "other settings or source code"
        elif other.result.provenance.key == provenance.key:
            return other.folder
        elif other.spec.seed == spec.seed:
            difference = "the same seed"
        elif result.must_vary_by_seed and same_scores(scores, other.scores()):
            say(f"Seed {spec.seed} of '{name}' is not added: another seed has its scores.")
            return other.folder
        else:
            continue
        raise KinbenchError(
            f"{other.folder} holds another run named '{name}', with {difference}. Pass another "
            "--name, or remove that entry."
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        staged = Path(scratch, folder.name)
        write_table(staged / SCORES, scores[SCORE_COLUMNS])
        write_table(staged / COUNTS, counts_of(scores))
        files = {file: file_digest(staged / file) for file in (SCORES, COUNTS)}
        fields = Stored(name=name, result=result, files=files).model_dump(
            mode="json", exclude={"checksum": True, "result": {"folder"}}
        )
        write_text(
            staged / ENTRY,
            json.dumps({**fields, "checksum": digest_of(fields)}, separators=(",", ":")) + "\n",
        )
        try:
            staged.rename(folder)
        except OSError:
            if not folder.exists():
                raise
            # Another process wrote this entry meanwhile, so it is judged like any earlier one.
            return write_entry(result, scores, leaderboard, name)
    return folder
