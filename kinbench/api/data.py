"""`kinbench data check`, `lists` and `prepare`"""

from dataclasses import dataclass, field
from pathlib import Path

from kinbench import registry
from kinbench.backbones.catalogue import detector_beside
from kinbench.data.pairs import FAMILIES, distinct
from kinbench.data.root import blob_id
from kinbench.data.store import Align
from kinbench.downloads import download
from kinbench.errors import KinbenchError
from kinbench.progress import say
from kinbench.result import standing
from kinbench.runs.dataset import Choices, Dataset, data_root, load_protocol
from kinbench.runs.spec import RunOptions


@dataclass
class DataCheck:
    protocol: str
    found: list[str] = field(default_factory=list)
    problem: str | None = None


def check(
    protocol: str | Path | None = None, data: str | Path | None = None, *, columns: Choices = None
) -> list[DataCheck]:
    """Say what a protocol finds in the data folder, and what it lacks.

    Args:
        protocol: A protocol's name, a TOML file or `file.py:Class`. The default is every installed
            protocol.
        data: The data folder. The default is `KINBENCH_DATA`.
        columns: For a role, the column that has it, such as `{"label": "truth"}`.

    Returns:
        A report for each protocol, with what was `found` and its `problem`. The problem is None if
        the protocol is ready to run.

    Example:
        >>> [report] = kinbench.data.check("demo")
        >>> report.problem is None
        True
    """
    if protocol:
        load_protocol(str(protocol))
    names = [str(protocol)] if protocol else [each.name for each in registry.installed("protocol")]
    return [_check(name, data, columns) for name in names]


def _check(protocol: str, data: str | Path | None, columns: Choices) -> DataCheck:
    report = DataCheck(protocol)
    try:
        dataset = Dataset.from_lists(protocol, data, columns)
        report.found.append(
            f"{standing(dataset.protocol.synthetic, dataset.official)} in {dataset.root.path}"
        )
        for role, listed in dataset.root.lists.items():
            kind = "as released" if listed.official else "custom"
            report.found.append(f"{role}: {listed.path.relative_to(dataset.root.path)} ({kind})")
        for role in ("train", "validation", "test"):
            pairs = getattr(dataset.splits[0], role)
            folds = (
                f" in the first of {len(dataset.splits)} folds" if len(dataset.splits) > 1 else ""
            )
            report.found.append(
                f"{len(pairs):,} {role} pairs from "
                f"{len(distinct(pairs[pairs['label']], FAMILIES)):,} families{folds}"
            )
        report.found.append(f"{len(dataset.files):,} of {len(dataset.names):,} images")
        dataset.checked()
        report.found += filter(None, [dataset.protocol.spec.advice])
    except KinbenchError as error:
        report.problem = str(error)
    return report


def lists(protocol: str, data: str | Path | None = None) -> list[Path]:
    """Download a protocol's official lists, which are MIT-licensed. No file is overwritten.

    Args:
        protocol: A protocol's name.
        data: The data folder. The default is `KINBENCH_DATA`.

    Returns:
        The files that were downloaded.

    Example:
        >>> files = kinbench.data.lists("kinrace", "~/kinship")  # doctest: +SKIP
    """
    chosen = load_protocol(protocol)[1]
    root, saved = data_root(chosen, data), []
    specs = {role: spec for role, spec in chosen.spec.lists.items() if spec.url and spec.blob}
    if not specs or chosen.own_data():
        raise KinbenchError(f"The protocol '{protocol}' has no lists to download.")
    for role, spec in specs.items():
        if existing := root.find(spec.paths[0]):
            root.record(role, existing, [spec.blob])
            if not root.lists[role].official:
                say(
                    f"{existing} is not the official list, and was kept. Move it away "
                    "to get that one."
                )
        else:
            saved.append(root.path / spec.paths[0])
            download(spec.url, saved[-1], lambda file: blob_id(file.read_bytes()), spec.blob)
    return saved


def prepare(
    protocol: str | Path,
    data: str | Path | None = None,
    *,
    backbone: str | Path | None = None,
    detector: str | Path | None = None,
    align: Align = "auto",
    drop_missing: bool = False,
    columns: Choices = None,
) -> dict[str, int]:
    """Decode and align a protocol's images into the face store, as its first run would.

    Args:
        protocol: A protocol's name, a TOML file or `file.py:Class`.
        data: The data folder. The default is `KINBENCH_DATA`.
        backbone: The backbone whose own detector is to align the faces. The default is the
            protocol's.
        detector: A face detector to use in place of that one.
        align: `auto` aligns the faces that need it, `always` aligns all, and `never` only resizes.
        drop_missing: Whether to leave out the pairs whose images are missing.
        columns: For a role, the column that has it, such as `{"label": "truth"}`.

    Returns:
        How many faces were aligned, how many were passed through, and how many were not detected.

    Example:
        >>> kinbench.data.prepare("demo")["not_detected"]
        0
    """
    options = RunOptions.checked({"protocol": protocol, "align": align})
    dataset = Dataset.open(options.protocol, data, drop_missing, columns)
    detector = detector or detector_beside(str(backbone or dataset.protocol.default_backbone))
    return dataset.faces(
        dataset.names, align=align, detector=str(detector) if detector else None
    ).counts()
