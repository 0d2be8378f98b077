"""The files of a run. result.json is written last, so a run that has it is whole."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout
from pyarrow import parquet

from kinbench.data.delimited import MAX_ROWS
from kinbench.data.numbering import Conversion
from kinbench.data.pairs import EXTRA
from kinbench.errors import KinbenchError
from kinbench.files import replacing, write_text
from kinbench.progress import say
from kinbench.result import LogLine, Result, require_version
from kinbench.stats.context import CONTEXT

TABLE_VERSION = 1
MAX_TABLE_ROWS = 4 * MAX_ROWS
_ROWS_AT_ONCE = 2**19
RESULT, SCORES, LOG, REPORT = "result.json", "scores.parquet", "log.jsonl", "report.html"
# The method's name in a result of `kinbench score`, if the user gives none.
UNNAMED = "scores"
SCORE_COLUMNS = [
    *("fold", "role", "view", "first", "second", "label", "score", "relation", "subset"),
    *("group", "second_group", "first_family", "second_family", "companions", "colour_distance"),
]


def write_table(path: Path, table: pd.DataFrame, as_text: Conversion = lambda rows: rows) -> None:
    """In parts, so that a numbered table never has all its names in memory."""

    def part(start: int, size: int) -> pa.Table:
        arrow = pa.Table.from_pandas(as_text(table[start : start + size]), preserve_index=False)
        return arrow.replace_schema_metadata({"schema_version": str(TABLE_VERSION)})

    floats = [name for name in table if table[name].dtype.kind == "f"]
    options = {
        "use_dictionary": [name for name in table if name not in floats],
        "use_byte_stream_split": floats,
    }
    with (
        replacing(path) as scratch,
        parquet.ParquetWriter(scratch, part(0, 1).schema, compression="zstd", **options) as file,
    ):
        for start in range(0, len(table), _ROWS_AT_ONCE):
            file.write_table(part(start, _ROWS_AT_ONCE))


def stored_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """The columns that every table of scores has, and those that only some have."""
    return scores[[*SCORE_COLUMNS, *scores.filter(regex=f"^({CONTEXT}|{EXTRA})")]]


def read_table(path: Path, columns: list[str], *, and_others: bool = False) -> pd.DataFrame:
    try:
        with parquet.ParquetFile(path) as file:
            version = (file.schema_arrow.metadata or {}).get(b"schema_version")
            require_version(path, {"schema_version": version and int(version)}, TABLE_VERSION)
            if file.metadata.num_rows > MAX_TABLE_ROWS:
                raise KinbenchError(f"{path} has more rows than the limit of {MAX_TABLE_ROWS:,}.")
            if and_others:
                columns = list(dict.fromkeys([*columns, *file.schema_arrow.names]))
            return file.read(columns).to_pandas()[columns]
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise KinbenchError(f"{path} is missing or damaged: {error}") from error


def write_run(
    folder: Path,
    result: Result,
    scores: pd.DataFrame,
    log: Sequence[LogLine] = (),
    as_text: Conversion = lambda rows: rows,
    **for_report: Any,
) -> None:
    """The caller must hold the folder's lock."""
    from kinbench.report.html import report_page

    stored, page = result.stored_json(), report_page(result, scores, log, as_text, **for_report)
    write_table(folder / SCORES, stored_scores(scores), as_text)
    if result.protocol_version is not None:
        write_text(folder / LOG, "".join(line.model_dump_json() + "\n" for line in log))
    write_text(folder / REPORT, page)
    write_text(folder / RESULT, stored)


def read_result(run: Result | str | Path) -> Result:
    return run if isinstance(run, Result) else Result.read(Path(run).expanduser())


def read_scores(run: Result | str | Path) -> pd.DataFrame:
    """Every validation and test pair of a run, in both views, with its score."""
    folder = read_result(run).folder
    if folder is None:
        raise KinbenchError("This result was not saved. Pass `out` to kinbench.score to keep it.")
    return read_table(folder / SCORES, SCORE_COLUMNS, and_others=True)


def versions(*packages: str) -> dict[str, str]:
    """Of those installed: faces that need no aligning need no onnxruntime."""
    found = {"python": python_version()}
    for name in ("kinbench", "numpy", "pandas", "scipy", *packages):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@contextmanager
def locked(folder: Path, name: str) -> Iterator[None]:
    (folder / ".locks").mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".locks" / name)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another run that is using {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
