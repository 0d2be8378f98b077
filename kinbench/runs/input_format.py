"""Settles on validation pairs the channel order and scaling that an ONNX file does not state."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from kinbench.backbones.catalogue import SCALINGS, BackboneSource
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.methods import build
from kinbench.engine.scoring import Scorer
from kinbench.engine.trunk import trunk_layers
from kinbench.method import Config, Method, TrainingInfo
from kinbench.runs.session import Session
from kinbench.stats.cells import auc_influence, clusters_of
from kinbench.stats.roc import Roc

PAIRS_OF_EACH_LABEL = 400


class _Trial(NamedTuple):
    source: BackboneSource
    auc: float
    influence: np.ndarray


def settled_backbone(
    session: Session, fold: int, faces: DeviceFaces
) -> tuple[BackboneSource, list[str]]:
    """Each fold chooses for itself, since one's validation pairs are another's test pairs."""
    if not session.backbone.input_unknown:
        return session.backbone, []
    if fold not in session.settled:
        source = _best(session, _sample(session, fold), faces)
        note = (
            f"{source.name} does not say how it takes pixels, so validation pairs settled it: "
            f"--channels {source.channels} --scaling {source.scaling}."
        )
        session.settled[fold] = source, [note]
    return session.settled[fold]


def _sample(session: Session, fold: int) -> pd.DataFrame:
    split = session.dataset.splits[fold]
    pairs = split.validation if split.validation_untrained is None else split.validation_untrained
    return pairs.sample(frac=1, random_state=0).groupby("label").head(PAIRS_OF_EACH_LABEL)


def _best(session: Session, pairs: pd.DataFrame, faces: DeviceFaces) -> BackboneSource:
    given, clusters = session.backbone, clusters_of(pairs)

    def trial(source: BackboneSource) -> _Trial:
        cosine = build(Method, Config(), source, TrainingInfo(0, 0, 0), faces.device, seed=0)
        scorer = Scorer(cosine, faces, session.frozen_outputs)
        # The next fold tries many of the same faces.
        scorer.freeze_stem(len(trunk_layers(cosine)) if len(session.dataset.splits) > 1 else 0)
        roc = Roc.of(clusters.label, scorer.score(pairs).scores)
        return _Trial(source, roc.auc, auc_influence(roc, clusters.label))

    def better(usual: _Trial, others: list[BackboneSource]) -> _Trial:
        """Most models take RGB from −1 to 1, so another must win by a standard error."""
        other = max(map(trial, others), key=lambda each: each.auc, default=usual)
        error = np.sqrt(clusters.variance(other.influence - usual.influence))
        return other if other.auc - usual.auc > error else usual

    best = trial(given.with_input(given.channels or "rgb", given.scaling or "signed"))
    if not given.scaling:
        scalings = [each for each in SCALINGS if each != "signed"]
        best = better(best, [best.source.with_input(None, each) for each in scalings])
    if not given.channels:
        best = better(best, [best.source.with_input("bgr", None)])
    return best.source
