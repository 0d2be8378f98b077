"""The ablation in docs/heritable.md, on KinRace's selection pairs. No test pair is scored.

    python benchmarks/ablate_heritable.py BACKBONE

Each face is encoded once, and each variant is fitted on its share of those features.
"""

import sys

import numpy as np
import pandas as pd
import torch

from kinbench import Labels
from kinbench.backbones.catalogue import detector_beside, find_backbone
from kinbench.data.controlled import controlled_pairs
from kinbench.data.pairs import distinct
from kinbench.data.samplers import TrainingSet
from kinbench.engine.device import Device
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.methods import build, training_info
from kinbench.engine.scoring import Scorer
from kinbench.runs.dataset import Dataset
from kinbench.stats.roc import Roc
from kinbench_baselines.heritable import Heritable, HeritableLite

NON_KIN_DRAWS = 10
LITE = HeritableLite.Config().model_dump()
VARIANTS = {
    "heritable": {},
    "without the fade": {"fade": 0},
    "without ignoring style": {"ignore_style": False},
    "without the mirror image": {"flip": False},
    "without removing groups": {"remove_groups": False},
    "without the inner map": {"level": None},
    "without whitening within families": {"shrinkage": (1, 0.88), "inner_shrinkage": (1, 0.5)},
    "without the covariance of relatives": {"shrinkage": (0.7, 1), "inner_shrinkage": (0.3, 1)},
    "heritable-lite": LITE,
    **{
        f"no {race} family in training{label}": {"left_out": number, **settings}
        for number, race in enumerate(("African", "Asian"))
        for label, settings in {"": {}, ", without the fade": {"fade": 0}}.items()
    },
}


class Ablation:
    def __init__(self, backbone):
        dataset = Dataset.open("kinrace", None, validation_only=True)
        split, self.backbone = dataset.splits[0], find_backbone(backbone)
        self.training = TrainingSet.of(split.train)
        self.names = pd.Index(self.training.names + distinct(split.select))
        store = dataset.faces(list(self.names), align="auto", detector=detector_beside(backbone))
        self.faces = DeviceFaces(store, Device.choose())
        orders = (split.select.sample(frac=1, random_state=seed) for seed in range(NON_KIN_DRAWS))
        draws = map(controlled_pairs, orders)
        self.pairs = pd.concat(draws, ignore_index=True)

    def method(self, **settings):
        config, info = Heritable.Config(**settings), training_info(self.training)
        return build(Heritable, config, self.backbone, info, self.faces.device, seed=0)

    def encode(self):
        """For the faces and for their mirror images: the embedding and the inner map."""
        method = self.method(flip=False)
        scorer, numbers = Scorer(method, self.faces), self.faces.numbers(list(self.names))
        sides = (method.features, lambda faces: method.features(faces.flip(3)))
        self.restyled = self.training.whole_families(
            np.random.default_rng(0), faces=None, per_person=1
        )
        self.style = scorer.encode(numbers[self.restyled], method.style_change)
        return [scorer.encode(numbers, side).split(method.sizes, dim=1) for side in sides]

    def fitted(self, sides, left_out=None, **settings):
        method, training = self.method(**settings), self.training
        used = sides[: 1 + method.config.flip]
        features = sum(torch.cat(side[: len(method.sizes)], dim=1) for side in used) / len(used)
        chosen = training.whole_families(
            np.random.default_rng(0), faces=None, per_person=method.config.faces_per_person
        )
        chosen = chosen[training.group[chosen] != left_out]
        labels = (each[chosen] for each in (training.family, training.person, training.group))
        if method.config.ignore_style:
            method.keep_style(self.style[training.group[self.restyled] != left_out], None)
        method.fit(features[chosen], Labels(*map(self.faces.device.upload, labels)))
        return method, method.project(features)

    def row(self, name, method, encodings):
        sides = (self.names.get_indexer(self.pairs[side]) for side in ("first", "second"))
        score = Scorer(method, self.faces).score_rows(encodings, *sides)
        roc = Roc.of(self.pairs["label"].to_numpy(), score)
        wrong = (score >= roc.youden_threshold) != self.pairs["label"]
        fmr = (
            wrong[~self.pairs["label"]]
            .groupby(self.pairs["group"])
            .mean()
            .drop("", errors="ignore")
        )
        return pd.Series({"AUC": roc.auc, "accuracy": 1 - wrong.mean(), **fmr}, name=name) * 100


def main(backbone):
    study = Ablation(backbone)
    sides = study.encode()
    rows = [study.row("cosine", study.method(level=None), sides[0][0])]
    rows += [study.row(name, *study.fitted(sides, **each)) for name, each in VARIANTS.items()]
    print("Controlled AUC and accuracy, and each race's FMR")
    print(pd.DataFrame(rows).round(1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
