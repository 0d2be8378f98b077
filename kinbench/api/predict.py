"""`kinbench predict`"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kinbench.api.load import load
from kinbench.api.pairs import inert_paths
from kinbench.data.delimited import read_table
from kinbench.data.pairs import COMPANIONS, FACES, links_of
from kinbench.data.readers import PairList, read_unlabelled
from kinbench.data.root import DataRoot
from kinbench.errors import KinbenchError, examples, unknown_name
from kinbench.files import write_text
from kinbench.result import Result

WARNING = "kinbench is for research on fairness. No score is evidence of anyone's kinship."
FORMATS = ("auto", "scores", "kaggle", "rfiw")
# Competitions' lists name their images without these folders.
_TEST_FOLDERS = ("", "test/", "test-faces/", "Test/test-faces/")


def predict(
    run: Result | str | Path,
    pairs: PairList,
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    format: str = "auto",
    columns: Mapping[str, str] | None = None,
    **loading: Any,
) -> pd.DataFrame:
    """Score a list of pairs with a trained run. No score is evidence of anyone's kinship.

    Args:
        run: A result or a run's folder.
        pairs: A file or a DataFrame of pairs. It needs no labels.
        out: A CSV file to write. It must not exist.
        data: The images' folder. By default they are sought beside the list, in the current folder
            and in `KINBENCH_DATA`.
        format: `scores`, or a competition's format: `kaggle` or `rfiw`. `auto` is `kaggle` for
            Kaggle's own list, and `scores` for any other.
        columns: For a role, the column that has it, such as `{"first": "parent"}`.
        **loading: The options of `kinbench.load`.

    Returns:
        The table that is written to `out`.

    Example:
        >>> [result] = kinbench.run("demo", "cosine")
        >>> listed = kinbench.pairs("demo", "work", faces=True)
        >>> list(kinbench.predict(result, listed, data="work/faces").columns)
        ['first', 'second', 'score', 'above_threshold', 'note']
    """
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    file = Path(out).expanduser() if out else None
    if file and (file.exists() or file.is_symlink()):
        raise KinbenchError(f"{file} would be overwritten. Remove it, or choose another --out.")
    kaggles = _kaggles_pairs(pairs)
    listed = read_unlabelled(pairs if kaggles is None else kaggles, columns=columns)
    links = links_of(listed)
    files = _locate(links.names.tolist(), _folders(pairs, data))
    model = load(run, **loading)
    by_link = model.score(files[links.first], files[links.second])
    score = links.mean_by_row(by_link).astype(np.float32)
    kin = (score >= model.threshold).astype(int)
    number = pd.to_numeric(listed.get("index", listed.index.to_series()), errors="coerce")
    if format == "kaggle" or (format == "auto" and kaggles is not None):
        names = listed["first"] + "-" + listed["second"]
        table = pd.DataFrame({"img_pair": inert_paths(names), "is_related": score})
    elif format == "rfiw":
        table = pd.DataFrame({"index": number, "label": kin})
    else:
        table = listed.filter([FACES[0], COMPANIONS, FACES[1]]).apply(inert_paths)
        table = table.assign(score=score, above_threshold=kin, note=WARNING)
        if "index" in listed:
            table.insert(0, "index", number)
    if file:
        write_text(file, table.to_csv(index=False, lineterminator="\n"))
    return table


def _kaggles_pairs(listed: PairList) -> pd.DataFrame | None:
    """Kaggle's list has both names in one column, with a hyphen between them."""
    if not isinstance(listed, pd.DataFrame):
        with suppress(KinbenchError):
            listed = read_table(Path(listed).expanduser(), "img_pair")
    if not isinstance(listed, pd.DataFrame) or "img_pair" not in listed:
        return None
    return listed["img_pair"].str.extract(r"(?P<first>.*?\.\w+)-(?P<second>.*)")


def _folders(listed: PairList, data: str | Path | None) -> list[Path]:
    beside = [] if isinstance(listed, pd.DataFrame) else [Path(listed).parent]
    usual: list[str | Path] = [*beside, ".", *filter(None, [os.environ.get("KINBENCH_DATA")])]
    return [Path(each).expanduser().absolute() for each in ([data] if data else usual)]


def _locate(names: list[str], folders: list[Path]) -> np.ndarray:
    """All the images are in one place: the first that has them all."""
    fewest = names
    for folder in folders:
        root = DataRoot(folder)
        for under in _TEST_FOLDERS:
            files: list[str] = [
                root.locate_image(under + name) or str(folder / name) for name in names
            ]
            missing = [
                name for name, file in zip(names, files, strict=True) if not Path(file).is_file()
            ]
            if not missing:
                return np.array(files, dtype=object)
            fewest = min(fewest, missing, key=len)
    raise KinbenchError(
        f"{len(fewest):,} of the list's {len(names):,} images are not in "
        f"{' or '.join(map(str, dict.fromkeys(folders)))}: {examples(fewest)}. Name their folder "
        "with --data."
    )
