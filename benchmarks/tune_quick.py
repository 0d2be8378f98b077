"""The trials behind each method's `quick` settings. No test pair is scored.

    python benchmarks/tune_quick.py BACKBONE [METHOD ...]

Every method gets two trials, on KinRace's selection list. Each prints a line of JSON.
"""

import json
import sys

from kinbench.backbones.catalogue import detector_beside, find_backbone
from kinbench.data.pairs import distinct
from kinbench.data.samplers import TrainingSet
from kinbench.engine import selection
from kinbench.engine.device import Device
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.methods import build, configure, load_method, training_info
from kinbench.engine.scoring import Scorer
from kinbench.engine.trainer import Plan, Trainer
from kinbench.runs.dataset import Dataset

FIRST = {"lr": 1e-4}
TRIALS = {
    "teamcnu": [FIRST, {"lr": 3e-4}],
    "vuvko": [FIRST, {"lr": 3e-4}],
    "facornet": [FIRST, {"lr": 3e-4}],
    "ustc-nelslip": [FIRST, {"lr": 3e-4}],
    "supcon-fusion": [{"normalise": False}, {"normalise": True}],
    "supcon-fusion-frozen": [{"normalise": False}, {"normalise": True}],
    **dict.fromkeys(
        ("kfc-attention", "kfc-attention-multitask", "kfc-multitask", "kfc-debias"),
        (FIRST, {"lr": 2e-4, "head_lr": 2e-5}),
    ),
    **dict.fromkeys(("kfc-grl", "kfc-adversarial"), (FIRST, FIRST | {"race_weight": 0.1})),
}


def main(backbone: str, *methods: str) -> None:
    dataset, source, device = (
        Dataset.open("kinrace", None),
        find_backbone(backbone),
        Device.choose(),
    )
    split = dataset.splits[0]
    training = TrainingSet.of(split.train)
    names = training.names + distinct(split.select)
    faces = DeviceFaces(
        dataset.faces(names, align="auto", detector=detector_beside(backbone)), device
    )
    for name in methods or TRIALS:
        method = load_method(name)[1]
        for trial in TRIALS[name]:
            config = configure(name, method, trial, quick=True, from_scratch=False)
            model = build(method, config, source, training_info(training), device, seed=0)
            plan = Plan(seed=0, faces=dataset.protocol.quick_faces, title=name)
            trainer = Trainer(Scorer(model, faces), training, split.select, plan)
            trainer.train()
            outcome = {
                "auc": selection.best(method.selections[0], trainer.candidates()).auc,
                "curve": [round(line.auc, 4) for line in trainer.done.log],
                "seconds": round(trainer.done.seconds),
            }
            print(json.dumps({"method": name, **trial, **outcome}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
