"""Checks that a pair's score comes from its two faces alone.

Which pairs a list holds can give their labels away. A method that remembers what it was asked, or
that looks across its batch, could read them without seeing a face.
"""

import numpy as np
import pandas as pd

from kinbench.engine.scoring import Scorer
from kinbench.errors import MethodFailed

SAMPLE_PAIRS = 32
# Another batch size rounds otherwise. These allow for that: a share of the scores' spread, and of
# the score itself.
_OF_SPREAD, _OF_SCORE = 0.01, 1e-5


def refuse_dependent_scores(fresh: Scorer, pairs: pd.DataFrame, scores: np.ndarray) -> None:
    """`fresh` is another copy of the model that gave `scores`, and has scored nothing yet."""
    rows = np.random.RandomState(0).permutation(len(pairs))[:SAMPLE_PAIRS]
    again = fresh.score(pairs.take(rows), one_by_one=True).scores
    spread = np.ptp(np.quantile(scores, [0.25, 0.75]))
    differ = ~np.isclose(again, scores[rows], rtol=_OF_SCORE, atol=_OF_SPREAD * spread)
    if differ.any():
        raise MethodFailed(
            f"{differ.sum()} of {len(rows)} pairs scored differently when scored again, alone and "
            f"in another order ({scores[rows][differ][0]:.6g}, then {again[differ][0]:.6g}). A "
            "score must depend on its two faces only: keep no state between calls of encode() or "
            "score(), use no statistic of the batch, and draw no random numbers there."
        )
