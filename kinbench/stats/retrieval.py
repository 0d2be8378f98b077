"""mAP and rank-k, for test lists that pair every probe with every face of a gallery."""

import numpy as np
import pandas as pd

from kinbench.data.pairs import COMPANIONS, share_origin
from kinbench.result import Retrieval, Search, ViewName
from kinbench.stats.cells import rows_by
from kinbench.stats.clusters import ENOUGH_FAMILIES, Clusters

RANKS = (1, 5, 10)


def retrieval_of(test: pd.DataFrame) -> dict[ViewName, Retrieval]:
    """Each view's figures, or none if the list is not a search."""
    gallery = test["second"].nunique()
    if gallery < 2 or len(test) % gallery or gallery * test["first"].nunique() > len(test):
        return {}
    test = test.assign(probe=test.groupby(["first", COMPANIONS]).ngroup())
    if len(test) != gallery * test["probe"].nunique() or test.duplicated(["probe", "second"]).any():
        return {}
    fair = test["group"].eq(test["second_group"]) & ~share_origin(test, "photo")
    views: dict[ViewName, pd.DataFrame] = {"published": test, "controlled": test[fair]}
    # A probe with nothing to find, or with nothing else to find, has no ranking to judge.
    judged = {
        name: pairs[pairs.groupby("probe")["label"].transform("nunique").eq(2)]
        for name, pairs in views.items()
    }
    return {name: _retrieval(pairs) for name, pairs in judged.items() if len(pairs)}


def by_probe(probe: np.ndarray, label: np.ndarray, score: np.ndarray) -> pd.DataFrame:
    """Each probe's trapezoidal average precision, as RFIW's organisers take it, and best rank."""
    # Among tied scores relatives come last, so that the list's order cannot help.
    order = np.lexsort((label, -score, probe))
    probe, label = probe[order], label[order]
    above = (np.arange(len(probe)) - np.searchsorted(probe, probe))[label]
    probe = probe[label]
    kin_above = np.arange(len(probe)) - np.searchsorted(probe, probe)
    before = np.where(above > 0, kin_above / np.maximum(above, 1), 1)
    found = pd.DataFrame({"ap": (before + (kin_above + 1) / (above + 1)) / 2, "rank": above + 1})
    return found.groupby(probe).agg({"ap": "mean", "rank": "min"})


def _retrieval(pairs: pd.DataFrame) -> Retrieval:
    probe, label = pairs["probe"].to_numpy(), pairs["label"].to_numpy()
    probes = by_probe(probe, label, pairs["score"].to_numpy()).join(
        pairs.groupby("probe")[["group", "first_family"]].first()
    )
    blind = pairs["group"].eq(pairs["second_group"]) + np.random.RandomState(0).rand(len(pairs))
    return Retrieval(
        **dict(_search(probes)),
        by_group={
            name: _search(probes.take(rows)) for name, rows in rows_by(probes["group"]).items()
        },
        same_group_map=by_probe(probe, label, blind.to_numpy())["ap"].mean(),
    )


def _search(probes: pd.DataFrame) -> Search:
    family = pd.factorize(probes["first_family"])[0]
    clusters = Clusters(np.ones(len(probes), bool), family, family)
    return Search(
        probes=len(probes),
        too_few_families=clusters.effective_families < ENOUGH_FAMILIES,
        map=clusters.share(probes["ap"].to_numpy()),
        **{f"rank_{k}": clusters.share(probes["rank"].le(k).to_numpy()) for k in RANKS},
    )
