"""Text tables as people save them. Cells stay text, and each row keeps its line number."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from kinbench.errors import KinbenchError
from kinbench.files import refuse_lfs_pointer

MAX_BYTES = 512 * 2**20
MAX_ROWS = 3_000_000
MAX_COLUMNS = 500
# The header, and the widest row, must be among these first lines.
HEAD_LINES = 50
NUMBER = r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?"
_CELLS_AT_ONCE = 2**20


def read_rows(path: Path, max_columns: int = MAX_COLUMNS) -> pd.DataFrame:
    """Every row that is not blank, headings included, indexed by its line."""
    if not path.is_file():
        raise KinbenchError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise KinbenchError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    refuse_lfs_pointer(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = list(islice(file, HEAD_LINES))
            lines = len(head) + sum(
                part.count("\n") for part in iter(partial(file.read, 2**20), "")
            )
            delimiter, width = _layout(path, head, lines, max_columns)
            file.seek(0)
            # One column to spare, so that a row with a value too many can be told from the rest.
            chunks = pd.read_csv(
                file,
                sep=delimiter,
                header=None,
                names=range(width + 1),
                dtype="str",
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=_CELLS_AT_ONCE // width,
            )
            rows = pd.concat(map(_stripped, chunks))
    except UnicodeDecodeError as error:
        raise KinbenchError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except pd.errors.ParserError as error:
        raise _unparsable(path, str(error)) from error
    rows.index += 1
    return _without_blanks(
        path, rows if len(rows) > lines else _past_line_breaks(path, rows, delimiter)
    )


def rows_of(frame: pd.DataFrame) -> pd.DataFrame:
    """What `read_rows` gives for the frame's CSV file."""
    if len(frame) > MAX_ROWS:
        raise KinbenchError(f"The table has more rows than the limit of {MAX_ROWS:,}.")
    named_index = any(frame.index.names) and frame.columns.intersection(frame.index.names).empty
    frame = frame.reset_index(drop=not named_index)
    columns = [
        pd.concat([pd.Series([str(name)]), column.astype("str").fillna("")], ignore_index=True)
        for name, column in frame.items()
    ]
    rows = pd.DataFrame(dict(enumerate(columns)))
    return _without_blanks("The table", _stripped(rows).set_axis(rows.index + 1))


def _layout(path: Path, head: list[str], lines: int, max_columns: int) -> tuple[str, int]:
    """The delimiter and the number of columns."""
    if not any(line.strip() for line in head):
        raise KinbenchError(f"{path} is empty, or starts with {HEAD_LINES} blank lines.")
    headings = takewhile(lambda line: not re.search(r"\b\d+\b|\.[a-z]{3}\b", line), head)
    if lines - len(list(headings)) > MAX_ROWS:
        raise KinbenchError(f"{path} has more rows than the limit of {MAX_ROWS:,}.")
    filled = [line for line in head if line.strip() and not line.startswith("#")] or head
    uses = {mark: sum(mark in line.strip() for line in filled) for mark in "\t;|,"}
    delimiter = max(uses, key=uses.__getitem__)
    spaced = 2 * uses[delimiter] < len(filled)
    width = max(len(line.split(None if spaced else delimiter)) for line in head)
    if width > max_columns or width * lines > MAX_BYTES // 2:
        raise KinbenchError(
            f"{path} has {width:,} columns. The limits are {max_columns:,} columns and "
            f"{MAX_BYTES // 2:,} cells."
        )
    return r"\s+" if spaced else delimiter, width


def _stripped(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.apply(lambda column: column.str.strip())


def _without_blanks(source: object, rows: pd.DataFrame) -> pd.DataFrame:
    if not (filled := rows.ne("")).any(axis=None):
        raise KinbenchError(f"{source} is empty.")
    rows = rows.loc[:, filled.any()[::-1].cummax()[::-1]]
    return rows if (kept := filled.any(axis=1)).all() else rows[kept]


def _unparsable(path: Path, message: str) -> KinbenchError:
    if found := re.search(r"EOF inside string starting at row (\d+)", message):
        return _open_quote(path, int(found[1]) + 1)
    if found := re.search(r"in line (\d+), saw (\d+)", message):
        return too_many_values(path, int(found[1]), int(found[2]))
    return KinbenchError(f"{path} is not a readable table: {message}")


def _open_quote(path: Path, line: int) -> KinbenchError:
    return KinbenchError(f'{path}, line {line}: a quote (") opens and is not closed. Remove it.')


def too_many_values(source: object, line: int, count: int) -> KinbenchError:
    return KinbenchError(
        f"{source}, line {line}: {count} values, which is more than the table has columns. Put "
        "quotes around a value that contains the delimiter, and close every quote."
    )


def _past_line_breaks(path: Path, rows: pd.DataFrame, delimiter: str) -> pd.DataFrame:
    """Count the lines inside quoted values. A value that holds whole rows lacks its end quote."""
    broken = [name for name in rows if rows[name].str.contains("\n", regex=False).any()]
    breaks = sum((rows[name].str.count("\n") for name in broken), pd.Series(0, rows.index))
    rows.index += breaks.cumsum().to_numpy() - breaks.to_numpy()
    for name in broken:
        values = rows[name][rows[name].str.contains("\n", regex=False)]
        usual = rows.head(HEAD_LINES).ne("").sum(axis=1).median()
        delimiters = values.str.count(delimiter if len(delimiter) > 1 else f"[{delimiter}]")
        for line in values.index[delimiters >= max(usual - 1, 1)]:
            raise _open_quote(path, line)
    return rows


def parse_column(source: object, column: pd.Series, parse: Callable[[str], object]) -> pd.Series:
    """Parse each distinct cell once. A ValueError becomes a message with the file and line."""
    codes, distinct = pd.factorize(column)
    values = []
    for code, cell in enumerate(distinct.tolist()):
        try:
            values.append(parse(cell))
        except ValueError as error:
            line = column.index[np.argmax(codes == code)]
            raise KinbenchError(f"{source}, line {line}: {error}") from error
    return pd.Series(values).take(codes).set_axis(column.index)


def plain_integer(cell: str) -> str:
    """12 for 12.0, 12,0 or 1.2E+01, as spreadsheets and pandas save ids. Other text is kept."""
    if re.fullmatch(r"\d{1,15}([.,]0+|([.,]\d+)?[eE]\+\d\d)", cell):
        number = float(cell.replace(",", "."))
        # 1,000 may be a thousand.
        if number.is_integer() and not re.fullmatch(r"[1-9]\d{0,2},000", cell):
            return str(int(number))
    return cell


def parse_numbers(source: object, column: pd.Series) -> pd.Series:
    """Finite numbers, written with decimal points or with decimal commas throughout."""
    commas = column[column.str.contains(",", regex=False)]
    could_be_thousands = commas.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+").all()
    if len(commas) and (could_be_thousands or column.str.contains(".", regex=False).any()):
        raise KinbenchError(
            f"{source}, line {commas.index[0]}: the comma in '{commas.iloc[0]}' may mark decimals "
            f"or thousands. Write every {column.name} with a decimal point and no separators."
        )
    text = (column if column.str.isascii().all() else column.str.normalize("NFKC")).str.lower()
    text = text.replace({"true": "1", "false": "0"})
    text = text.where(text.str.fullmatch(NUMBER), "nan").str.replace(",", ".").str.replace("−", "-")
    numbers = text.astype("double[pyarrow]").astype(float)
    for line, cell in column[~np.isfinite(numbers)].items():
        problem = f"'{cell}' is not a finite number" if cell else "is missing"
        raise KinbenchError(f"{source}, line {line}: the {column.name} {problem}.")
    return numbers


def under_header(source: object, rows: pd.DataFrame, line: int) -> pd.DataFrame:
    """The rows after a line, with that line's cells as the names of their columns."""
    header, rows = rows.loc[line], rows.loc[line + 1 :]
    width = header.index[header.ne("")][-1] + 1
    for extra in rows.index[rows.iloc[:, width:].ne("").any(axis=1)]:
        raise too_many_values(source, extra, int(rows.loc[extra].ne("")[::-1].idxmax()) + 1)
    return rows.iloc[:, :width].set_axis(header.iloc[:width].tolist(), axis=1)


def read_table(path: Path, column: str) -> pd.DataFrame:
    """Read any text table that has a given column, however the file was saved.

    Args:
        path: The file.
        column: The name of one of its columns, by which its header is found.

    Returns:
        The cells as text, under lower-case headers, with the line numbers as the index.
    """

    def plain_name(cell: str) -> str:
        return plain_integer(re.sub(r"[\s-]+", "_", cell.lower()))

    rows = read_rows(path)
    for line, row in rows.head(HEAD_LINES).iterrows():
        if column in map(plain_name, row):
            return under_header(path, rows, line).rename(columns=plain_name).map(plain_integer)
    raise KinbenchError(f"{path} has no column named '{column}'.")
