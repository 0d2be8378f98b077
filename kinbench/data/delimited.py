"""Text tables as people save them. Cells stay text, and each row keeps its line number."""

import csv
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from kinbench.errors import KinbenchError

MAX_BYTES = 512 * 2**20
MAX_ROWS = 3_000_000
MAX_COLUMNS = 500
_LINES_BEFORE_HEADER = 20


def read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise KinbenchError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise KinbenchError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            if sum(block.count("\n") for block in iter(lambda: file.read(2**20), "")) > MAX_ROWS:
                raise KinbenchError(f"{path} has more rows than the limit of {MAX_ROWS:,}.")
            file.seek(0)
            return file.readlines()
    except UnicodeDecodeError as error:
        raise KinbenchError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def headed_table(
    path: Path, lines: list[str], is_header: Callable[[list[str]], bool]
) -> pd.DataFrame | None:
    """The table under the first line that `is_header` accepts, or None if there is no such line."""
    try:
        for start, line in enumerate(lines[:_LINES_BEFORE_HEADER]):
            for delimiter in ",;\t| ":
                if line.count(delimiter) > MAX_COLUMNS:
                    raise KinbenchError(f"{path}, line {start + 1}: over {MAX_COLUMNS} columns.")
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                header = [_column_name(cell) for cell in cells]
                if is_header(header):
                    return _rows_under(path, lines, start + 1, header, delimiter)
    except csv.Error as error:
        raise KinbenchError(f"{path} is not a readable table: {error}.") from error
    return None


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _rows_under(
    path: Path, lines: list[str], start: int, header: list[str], delimiter: str
) -> pd.DataFrame:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    width = max(position for position, name in enumerate(header) if name) + 1
    # One flat list: a list for each row would keep the garbage collector busy.
    values: list[str] = []
    numbers = []
    for cells in reader:
        if not "".join(cells).strip():
            continue
        if len(cells) > width and "".join(cells[width:]).strip():
            raise KinbenchError(
                f"{path}, line {start + reader.line_num}: {len(cells)} values under {width} "
                f"columns. Put quotes around a value that contains {delimiter!r}."
            )
        values += cells if len(cells) == width else (cells + [""] * width)[:width]
        numbers.append(start + reader.line_num)
    return table_of(values, header[:width], numbers)


def table_of(values: list[str], columns: list[str], line_numbers: list[int]) -> pd.DataFrame:
    """The table whose cells, row after row, are `values`."""
    cells = pd.Series(pa.array(values, pa.large_string()), dtype="str").str.strip().array
    by_place = {place: cells[place :: len(columns)] for place in range(len(columns))}
    return pd.DataFrame(by_place, np.array(line_numbers, int)).set_axis(columns, axis=1)


def pick_columns(
    path: Path, table: pd.DataFrame, spellings: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    """Keep the known columns, under their own names. The earliest spelling wins."""
    picked = {}
    for name, others in spellings.items():
        for spelling in (name, *others):
            if list(table.columns).count(spelling) > 1:
                raise KinbenchError(f"{path} has two columns named '{spelling}'. Remove one.")
            if spelling in table.columns:
                picked[name] = table[spelling]
                break
    return pd.DataFrame(picked)


def parse_column(path: Path, column: pd.Series, parse: Callable[[str], object]) -> pd.Series:
    """Parse each distinct cell once. A ValueError becomes a message with the file and line."""
    codes, distinct = pd.factorize(column)
    values = []
    for code, cell in enumerate(distinct.tolist()):
        try:
            values.append(parse(cell))
        except ValueError as error:
            line = column.index[np.argmax(codes == code)]
            raise KinbenchError(f"{path}, line {line}: {error}") from error
    return pd.Series(values).take(codes).set_axis(column.index)


def plain_integer(cell: str) -> str:
    """12 for 12.0, 12,0 or 1.2E+01, as spreadsheets and pandas save ids. Other text is kept."""
    if re.fullmatch(r"\d{1,15}([.,]0+|([.,]\d+)?[eE]\+\d\d)", cell):
        number = float(cell.replace(",", "."))
        # 1,000 may be a thousand.
        if number.is_integer() and not re.fullmatch(r"[1-9]\d{0,2},000", cell):
            return str(int(number))
    return cell


def parse_numbers(path: Path, column: pd.Series) -> pd.Series:
    """Finite numbers, written with decimal points or with decimal commas throughout."""
    commas = column[column.str.contains(",", regex=False)]
    could_be_thousands = commas.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+").all()
    if len(commas) and (could_be_thousands or column.str.contains(".", regex=False).any()):
        raise KinbenchError(
            f"{path}, line {commas.index[0]}: the comma in '{commas.iloc[0]}' may mark decimals "
            f"or thousands. Write every {column.name} with a decimal point and no separators."
        )

    def number(cell: str) -> float:
        try:
            value = float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            value = np.nan
        if not math.isfinite(value):
            problem = f"'{cell}' is not a finite number" if cell else "is missing"
            raise ValueError(f"the {column.name} {problem}.")
        return value

    return parse_column(path, column, number)


def read_table(path: Path, column: str) -> pd.DataFrame:
    """Any table that has `column`: text cells, lower-case headers, line numbers as the index."""
    table = headed_table(path, read_lines(path), lambda header: column in header)
    if table is None:
        raise KinbenchError(f"{path} has no column named '{column}'.")
    return table.rename(columns=plain_integer).map(plain_integer)
