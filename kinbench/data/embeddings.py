"""Reads a file that has one vector for each image. Only arrays are read, never pickles."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kinbench.data.delimited import HEAD_LINES, MAX_ROWS, NUMBER, parse_numbers, read_rows
from kinbench.data.names import IMAGE_SUFFIXES
from kinbench.errors import KinbenchError, examples
from kinbench.files import refuse_lfs_pointer
from kinbench.progress import say

type Embeddings = str | Path | pd.DataFrame | Mapping[str, Any]
MAX_BYTES = 4 * 2**30
# Of a vector in a text file.
MAX_VALUES = 8192
_FORMS = (
    "Give an .npz file with an array of names and one of vectors, an .npz or .safetensors file "
    "with a vector under each name, or a .csv or .parquet table of a name and its numbers."
)


def read_embeddings(given: Embeddings) -> tuple[list[str], np.ndarray]:
    """The images' names, and their vectors."""
    source = given if isinstance(given, str | Path) else "The embeddings"
    try:
        held = _read(Path(given).expanduser()) if isinstance(given, str | Path) else given
        names, vectors = _from_table(held) if isinstance(held, pd.DataFrame) else _from_arrays(held)
        vectors = np.array([np.ravel(each) for each in vectors], np.float32)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise KinbenchError(f"{source} cannot be read ({error}). {_FORMS}") from error
    if not len(names) or len(names) != len(vectors) or len(names) > MAX_ROWS:
        raise KinbenchError(f"{source}: {len(names):,} names, {len(vectors):,} vectors. {_FORMS}")
    names = [each.decode() if isinstance(each, bytes) else str(each) for each in names]
    if len(rows := np.flatnonzero(~np.isfinite(vectors).all(1) | ~vectors.any(1))):
        raise KinbenchError(
            f"{source}: the vectors of {examples([names[row] for row in rows])} are zero or not "
            "finite, so they have no cosine."
        )
    return names, vectors


def _read(path: Path) -> pd.DataFrame | Mapping[str, Any]:
    refuse_lfs_pointer(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(each.file_size for each in archive.infolist())
    else:
        size = path.stat().st_size
    if size > MAX_BYTES:
        raise KinbenchError(f"{path} holds more than the limit of {MAX_BYTES // 2**30} GiB.")
    match path.suffix.lower():
        case ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        case ".safetensors":
            from safetensors import SafetensorError, numpy

            try:
                return numpy.load_file(path)
            except SafetensorError as error:
                raise ValueError(error) from error
        case ".parquet":
            return pd.read_parquet(path)
        case ".csv" | ".tsv" | ".txt":
            return _from_text(path)
    raise ValueError("its kind is unknown")


def _from_text(path: Path) -> pd.DataFrame:
    """The rows that name an image, and the columns that hold numbers in them."""
    rows = read_rows(path, MAX_VALUES + 2)
    head = rows.head(2 * HEAD_LINES).apply(lambda cells: cells.str.normalize("NFKC").str.lower())
    named = head.apply(lambda cells: cells.str.endswith(IMAGE_SUFFIXES))
    if len(found := named.columns[named.any()]) != 1:
        raise ValueError(f"it has {len(found)} columns of images' names")
    numeric = head[named[found[0]]].apply(lambda cells: cells.str.fullmatch(NUMBER).any())
    rows = rows[rows[found[0]].str.lower().str.endswith(IMAGE_SUFFIXES)]
    numbers = (rows[at].rename(f"value in column {at + 1}") for at in numeric.index[numeric])
    return pd.concat([rows[found], *(parse_numbers(path, each) for each in numbers)], axis=1)


def _from_table(table: pd.DataFrame) -> tuple[Any, Any]:
    if table.index.inferred_type == "string":
        table = table.reset_index()
    text = [name for name, cells in table.items() if pd.api.types.is_string_dtype(cells)]
    if len(text) != 1:
        raise ValueError(f"it has {len(text)} columns of text")
    names, numbers = table[text[0]].tolist(), table.drop(columns=text)
    if len(lists := numbers.select_dtypes(exclude=["number", "bool"]).columns) == 1:
        return names, numbers[lists[0]]
    # Among fractions, a column of whole numbers is a row number or a label.
    values = numbers.to_numpy(float)
    whole = (values == values.round()).all(0)
    if whole.all() or not values[:, whole].any():
        return names, values
    say(
        f"Columns of whole numbers are not part of the vectors: {examples(numbers.columns[whole])}."
    )
    return names, values[:, ~whole]


def _from_arrays(arrays: Mapping[str, Any]) -> tuple[Any, Any]:
    values = [np.asarray(each) for each in arrays.values()]
    text = [each for each in values if each.dtype.kind in "US"]
    if not text:
        return list(arrays), values
    if len(values) != 2 or len(text) != 1:
        raise ValueError(f"its arrays are {examples(list(arrays))}")
    return text[0].tolist(), next(each for each in values if each is not text[0])
