"""`kinbench audit`"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from kinbench.data.controlled import controlled_pairs
from kinbench.data.images import UnreadableImage, mean_colour, read_image
from kinbench.data.numbering import Numbered
from kinbench.data.pairs import distinct, side_codes
from kinbench.data.readers import PairList, read_pairs
from kinbench.data.root import DataRoot
from kinbench.errors import KinbenchError
from kinbench.protocol import Protocol
from kinbench.result import Control, standing
from kinbench.runs.dataset import KEPT_APART, Choices, Dataset, data_root
from kinbench.stats.audit import Audit, audit_list, overlap_of
from kinbench.stats.context import CONTEXT, border_distances, border_features
from kinbench.stats.controls import colour_distances, controls_of, controls_on_one_list
from kinbench.stats.grouping import By, regrouped

_BORDER_SIZE = (112, 112)


def audit(
    lists: PairList | Sequence[PairList] = (),
    *,
    protocol: str | Path | None = None,
    data: str | Path | None = None,
    relations: Sequence[str] = (),
    columns: Choices = None,
    by: By = (),
) -> Audit:
    """Find shortcuts, leaks and thin groups in pair lists, without running any method.

    Args:
        lists: One list or several, each a file or a DataFrame. Among several, the controls are
            tested on the last.
        protocol: A protocol whose lists to audit, in place of `lists`.
        data: The data folder. The default is `KINBENCH_DATA`.
        relations: Relation tags to accept beside the usual ones.
        columns: For a role, the column that has it, such as `{"label": "truth"}`.
        by: Columns of the lists whose values replace the groups that are counted.

    Returns:
        The audit. `controls` and `controlled_controls` hold each control's accuracy in the two
        views, `lists` holds each list's counts, and `overlaps` holds what two lists share.

    Example:
        >>> found = kinbench.audit(protocol="demo")
        >>> found.controls["same_group"].accuracy.value > 0.8
        True
        >>> found.controlled_controls["same_group"].accuracy.value
        0.5
    """
    given = [lists] if isinstance(lists, str | Path | pd.DataFrame) else lists
    files = {
        f"table {number}" if isinstance(each, pd.DataFrame) else str(each): each
        for number, each in enumerate(given, 1)
    }
    if bool(files) == bool(protocol):
        raise KinbenchError("Name either pair lists or --protocol.")
    if protocol:
        dataset = Dataset.from_lists(str(protocol), data, columns)
        subject, mark = dataset.name, standing(dataset.protocol.synthetic, dataset.official)
        root = dataset.root
        splits = [split.tables() for split in dataset.splits]
        tables = (
            splits[0]
            if len(splits) == 1
            else {"test": pd.concat((each["test"] for each in splits), ignore_index=True)}
        )
        overlaps = [overlap_of(split, roles) for split in splits for roles in KEPT_APART]
    else:
        last = [*files][-1]
        subject, mark, root = Path(last).name, None, data_root(Protocol(), data)
        tables = {
            name: read_pairs(each, relations=relations, columns=columns)
            for name, each in files.items()
        }
        splits = [{"test": tables[last]}]
        overlaps = [overlap_of(tables, names) for names in combinations(tables, 2)]

    scored = [each[role] for each in splits for role in ("validation", "test") if role in each]
    seen = _features(root, scored)
    if not protocol and seen is None:
        tables = {name: Numbered.of(table).pairs for name, table in tables.items()}
        splits, scored = [{"test": tables[last]}], []

    def controls(controlled: bool) -> dict[str, Control]:
        def view(pairs: pd.DataFrame) -> pd.DataFrame:
            return _with_distances(controlled_pairs(pairs) if controlled else pairs, seen)

        if not protocol:
            return controls_on_one_list(view(splits[0]["test"]))
        folds = [(view(split["validation"]), view(split["test"])) for split in splits]
        return controls_of(
            [(fit, test) for fit, test in folds if fit["label"].nunique() == 2 and len(test)]
        )

    # Only the tested list need have the columns of `by`.
    tested = "test" if protocol else last
    groups = {tested: regrouped(tables[tested], by)["group"]}
    return Audit(
        subject=subject,
        standing=mark,
        notes=dataset.protocol.notes(root) if protocol else [],
        controls=controls(controlled=False),
        controlled_controls=controls(controlled=True),
        lists={
            name: audit_list(table, groups.get(name, table["group"]))
            for name, table in tables.items()
            if len(table)
        },
        overlaps=[each for each in overlaps if each.families or each.faces],
    )


def _features(root: DataRoot, tables: list[pd.DataFrame]) -> dict[str, np.ndarray] | None:
    """Each image's mean colour, and then the features of its border, if all are at hand."""

    def of(file: str) -> np.ndarray:
        image = read_image(file)
        [border] = border_features(np.asarray(image.resize(_BORDER_SIZE))[None])
        return np.concatenate([mean_colour(image), border], dtype=np.float32)

    if not all(root.locate_image(name) for table in tables for name in table["first"][:1]):
        return None
    names = list({name for table in tables for name in distinct(table)})
    files = [file for name in names if (file := root.locate_image(name))]
    if len(files) < len(names):
        return None
    try:
        with ThreadPoolExecutor() as pool:
            return dict(zip(names, pool.map(of, files), strict=True))
    except UnreadableImage, KinbenchError:
        return None


def _with_distances(pairs: pd.DataFrame, features: dict[str, np.ndarray] | None) -> pd.DataFrame:
    if features is None or pairs.empty:
        return pairs
    first, second, names = side_codes(pairs)
    colours, borders = np.hsplit(np.array([features[name] for name in names]), [3])
    context = enumerate(border_distances(borders, first, second).T)
    return pairs.assign(
        colour_distance=colour_distances(colours, first, second),
        **{f"{CONTEXT}{number}": distances for number, distances in context},
    )
