"""A t-SNE map of some test faces' embeddings, for the report."""

import numpy as np
import pandas as pd

from kinbench.result import Record
from kinbench.stats.cells import rows_by

POINTS = 200
_FEWEST_POINTS = 10


class Projection(Record):
    groups: list[str]
    points: list[tuple[float, float]]


def project(embeddings: np.ndarray, groups: pd.Series) -> Projection | None:
    """Equally many faces of each group, as far as it has them."""
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    random = np.random.RandomState(0)
    by_group = rows_by(groups) or {"all": np.arange(len(groups))}
    chosen = {
        name: random.permutation(rows)[: POINTS // len(by_group)] for name, rows in by_group.items()
    }
    sample = embeddings[np.concatenate(list(chosen.values()))]
    if len(sample) < _FEWEST_POINTS:
        return None
    tsne = TSNE(
        perplexity=min(20, len(sample) / 4),
        metric="cosine",
        init="random",
        max_iter=400,
        random_state=0,
    )
    # On so few points, threads cost more than they give.
    with threadpool_limits(1):
        points = tsne.fit_transform(sample)
    return Projection(
        groups=[name for name, rows in chosen.items() for _ in rows], points=points.tolist()
    )
