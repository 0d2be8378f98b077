"""The trained run that `--from` names."""

from pathlib import Path

import pandas as pd

from kinbench.backbones.catalogue import BackboneSource
from kinbench.data.flaws import leak
from kinbench.data.pairs import FAMILIES, distinct
from kinbench.engine import checkpoints
from kinbench.errors import KinbenchError
from kinbench.files import digest_of, file_digest
from kinbench.runs.dataset import Dataset
from kinbench.runs.folder import read_result


def seen_in(tables: list[pd.DataFrame], dataset: Dataset) -> dict[str, list[str]]:
    """What a checkpoint records of the pairs that trained and selected it."""
    return {
        "families": sorted({family for table in tables for family in distinct(table, FAMILIES)}),
        "faces": sorted({dataset.digests[name] for table in tables for name in distinct(table)}),
    }


class SourceRun:
    def __init__(self, run: str | Path) -> None:
        self.result = read_result(run)
        self.folder = self.result.folder or Path(run)
        self.checkpoints = sorted(self.folder.glob("checkpoint*.safetensors"))
        if not self.checkpoints:
            raise KinbenchError(
                f"{self.folder} has no checkpoint. Name the run that trained the model."
            )
        if any("-fold" in file.name for file in self.checkpoints):
            raise KinbenchError(
                f"{self.folder} has a model for each fold. --from needs a run with one split."
            )
        self.digest = digest_of(
            [self.result.method, self.result.provenance.key, *map(file_digest, self.checkpoints)]
        )

    def method(self, given: list[str]) -> str:
        """A result file may name an installed method, but never a file to run."""
        reference = self.result.provenance.method_reference or ""
        if not given and ".py:" in reference:
            raise KinbenchError(
                f"This run's method came from a file. If you trust it, add --method {reference}"
            )
        if given and [each.rpartition(":")[2] for each in given] != [reference.rpartition(":")[2]]:
            raise KinbenchError(f"{self.folder} holds the method {reference}, and no other.")
        return given[0] if given else reference

    def refuse_misuse(self, dataset: Dataset, backbone: BackboneSource) -> None:
        if backbone.sha256 != self.result.provenance.weights_sha256:
            raise KinbenchError(
                f"{self.folder} was trained on other weights than {backbone.name}. Pass "
                "that --backbone."
            )
        seen = checkpoints.describe(self.checkpoints[0])["seen"]
        families, faces = set(seen["families"]), set(seen["faces"])
        roles = (f"the training or selection of {self.folder}", f"the test pairs of {dataset.name}")
        for test in (split.test for split in dataset.splits):
            if shared := sorted(families.intersection(distinct(test, FAMILIES))):
                raise leak("families", shared, roles)
            if shared := [name for name in distinct(test) if dataset.digests[name] in faces]:
                raise leak("images", shared, roles)
