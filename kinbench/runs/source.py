"""The trained run that `--from` names."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from kinbench.backbones.catalogue import BackboneSource, refuse_plugin_file
from kinbench.backbones.packs import PACKS, pack_model
from kinbench.data.flaws import leak
from kinbench.data.pairs import FAMILIES, distinct
from kinbench.engine import checkpoints
from kinbench.errors import KinbenchError
from kinbench.files import digest_of, file_digest
from kinbench.runs.dataset import Dataset
from kinbench.runs.folder import read_result
from kinbench.runs.provenance import spec_of


def seen_in(tables: list[pd.DataFrame], dataset: Dataset) -> dict[str, list[str]]:
    """What a checkpoint records of the pairs that trained and selected it."""
    return {
        "families": sorted({family for table in tables for family in distinct(table, FAMILIES)}),
        "faces": sorted({dataset.digests[name] for table in tables for name in distinct(table)}),
    }


def refuse_seen(seen: dict[str, list[str]], dataset: Dataset, where: str) -> None:
    families, faces = set(seen["families"]), set(seen["faces"])
    roles = (where, f"the test pairs of {dataset.name}")
    for test in (split.test for split in dataset.splits):
        if shared := sorted(families.intersection(distinct(test, FAMILIES))):
            raise leak("families", shared, roles)
        if shared := [name for name in distinct(test) if dataset.digests[name] in faces]:
            raise leak("images", shared, roles)


class SourceRun:
    def __init__(self, run: str | Path) -> None:
        self.result = read_result(run)
        self.folder = self.result.folder or Path(run)
        self.checkpoints = sorted(self.folder.glob("checkpoint*.safetensors"))
        if not self.checkpoints:
            raise KinbenchError(
                f"{self.folder} has no checkpoint. Name the run that trained the model."
            )
        self.has_folds = any("-fold" in file.name for file in self.checkpoints)
        self.spec = spec_of(self.result)

    @cached_property
    def digest(self) -> str:
        return digest_of(
            [self.result.method, self.result.provenance.key, *map(file_digest, self.checkpoints)]
        )

    @property
    def as_trained(self) -> dict[str, Any]:
        """The fields of a RunSpec that evaluating a model elsewhere cannot change."""
        names = {"method_name", "selection", "seed", "budget", "settings", "precision"}
        return self.spec.model_dump(include=names | {"channels", "scaling", "trials"})

    def method(self, given: list[str]) -> str:
        reference = self.spec.method
        if not given:
            refuse_plugin_file(reference, "run", "method")
        own = (self.spec.method_name, self.spec.name)
        if len(given) > 1 or (given and given[0].rpartition(":")[2] not in own):
            raise KinbenchError(f"{self.folder} holds the method {self.spec.name}, and no other.")
        return given[0] if given else reference

    def backbone(self, given: str | None) -> str | None:
        if not given:
            refuse_plugin_file(self.spec.backbone or "", "run", "backbone")
        return given or self.spec.backbone

    def detector(self, beside_backbone: str | None) -> str | None:
        """The run's own detector, from where it was or else from beside the backbone."""
        own, sha256 = self.spec.detector, self.spec.detector_sha256
        if own in PACKS:
            return own
        for place in (each for each in (own, beside_backbone) if each and Path(each).exists()):
            if sha256 in (None, file_digest(pack_model(place, "detector"))):
                return place
        if own and sha256:
            raise KinbenchError(
                f"The detector of {self.folder} is no longer at {own}. Name it with --detector."
            )
        return beside_backbone

    def refuse_other_weights(self, backbone: BackboneSource) -> None:
        if backbone.sha256 != self.spec.weights_sha256:
            raise KinbenchError(
                f"{self.folder} was trained on other weights than {backbone.name}. Pass "
                "that --backbone."
            )

    def refuse_misuse(self, dataset: Dataset, backbone: BackboneSource) -> None:
        if self.has_folds:
            raise KinbenchError(
                f"{self.folder} has a model for each fold. --from needs a run with one split."
            )
        self.refuse_other_weights(backbone)
        seen = checkpoints.describe(self.checkpoints[0])["seen"]
        if not dataset.validation_only:
            refuse_seen(seen, dataset, f"the training or selection of {self.folder}")
