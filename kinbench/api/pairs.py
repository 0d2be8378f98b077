"""`kinbench pairs`"""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from kinbench.backbones.catalogue import detector_beside
from kinbench.data.store import Align, Faces
from kinbench.errors import KinbenchError
from kinbench.files import replacing
from kinbench.runs.dataset import Dataset
from kinbench.runs.outside import Needed
from kinbench.runs.spec import RunOptions


def pairs(
    protocol: str | Path,
    out: str | Path,
    *,
    faces: bool = False,
    data: str | Path | None = None,
    backbone: str | Path | None = None,
    detector: str | Path | None = None,
    align: Align = "auto",
    drop_missing: bool = False,
) -> Path:
    """Write the pairs that a model must score to be ranked without running inside kinbench.

    They are all the validation and test pairs that either view needs, shuffled and without labels.
    Pass their scores to `kinbench.score`. No file is overwritten.

    Args:
        protocol: A protocol's name, a TOML file or `file.py:Class`.
        out: The folder in which to write `pairs.csv`.
        faces: Whether to also write each aligned face, as `out/faces/NAME`.
        data: The data folder. The default is `KINBENCH_DATA`.
        backbone: The backbone whose own detector is to align the faces. The default is the
            protocol's.
        detector: A face detector to use in place of that one.
        align: `auto` aligns the faces that need it, `always` aligns all, and `never` only resizes.
        drop_missing: Whether to leave out the pairs whose images are missing.

    Returns:
        The path of `pairs.csv`.

    Example:
        >>> kinbench.pairs("demo", "work").read_text().splitlines()[0]
        'first,second'
    """
    options = RunOptions.checked({"protocol": protocol, "align": align})
    dataset, folder = Dataset.open(options.protocol, data, drop_missing), Path(out).expanduser()
    needed = Needed(dataset)
    order = np.random.RandomState(0).permutation(len(needed.first))
    names = inert_paths(pd.Series(needed.names)).to_numpy()
    table = pd.DataFrame({"first": names[needed.first], "second": names[needed.second]})
    listed = table.take(order).to_csv(index=False, lineterminator="\n").encode()
    _write_once(folder / "pairs.csv", listed)
    if faces:
        beside = detector_beside(str(backbone or dataset.protocol.default_backbone))
        named = str(detector) if detector else beside
        store = dataset.faces(needed.names, align=align, detector=named)
        _write_faces(store, needed.names, folder / "faces")
    return folder / "pairs.csv"


def inert_paths(names: pd.Series) -> pd.Series:
    """A spreadsheet would run a name that starts like a formula. With ./ it is the same path."""
    return names.mask(names.str.startswith(("=", "+", "-", "@")), "./" + names)


def _write_faces(store: Faces, names: list[str], folder: Path) -> None:
    def write(name: str) -> None:
        # PNG whatever the name's suffix, so that the pixels are those that a run would see.
        [face] = store.take(np.array([store.number[name]]))
        Image.fromarray(face).save(image := io.BytesIO(), "PNG", compress_level=1)
        _write_once(folder / name, image.getvalue())

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, names))


def _write_once(file: Path, content: bytes) -> None:
    if not file.exists():
        with replacing(file) as scratch:
            scratch.write_bytes(content)
    elif file.read_bytes() != content:
        raise KinbenchError(f"{file} would be overwritten. Choose another --out.")
