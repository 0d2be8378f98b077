"""`kinbench.load`: a finished run's model, for use on any images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from kinbench import registry
from kinbench.backbones.catalogue import detector_beside, find_backbone
from kinbench.backbones.packs import DEFAULT_PACK, pack_model
from kinbench.data.loose_faces import Images, LooseFaces
from kinbench.data.store import cropper
from kinbench.engine import checkpoints
from kinbench.engine.device import Device
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.methods import MEMBER_SEEDS, Checkpoint, configure, load_method
from kinbench.engine.scoring import Scorer
from kinbench.errors import KinbenchError
from kinbench.method import Method
from kinbench.protocol import Protocol
from kinbench.result import VIEWS, Result
from kinbench.runs.dataset import load_protocol
from kinbench.runs.folder import read_result
from kinbench.runs.provenance import spec_of
from kinbench.runs.source import SourceRun
from kinbench.runs.spec import RunOptions, RunSpec


@dataclass
class TrainedModel:
    """A trained model that scores any images. `kinbench.load` makes one.

    Images may be paths, PIL images, or uint8 RGB arrays of height×width×3, one or many. No score is
    evidence of anyone's kinship.
    """

    result: Result = field(repr=False)
    # By view, fitted on the run's validation pairs. Kin is `score >= threshold`.
    thresholds: dict[str, float]
    members: Sequence[Method] = field(repr=False)
    device: Device
    new_faces: Callable[[], LooseFaces] = field(repr=False)

    @property
    def threshold(self) -> float:
        """The published view's threshold. A pair is called kin if its score is at least this."""
        return self.thresholds["published"]

    def score(self, firsts: Images, seconds: Images) -> np.ndarray:
        """Return a score for each first image with its second image. Higher means kin."""
        faces = self.new_faces()
        names = {"first": faces.add(firsts), "second": faces.add(seconds)}
        if len(names["first"]) != len(names["second"]):
            raise KinbenchError(
                f"There are {len(names['first']):,} first images and {len(names['second']):,} "
                "second ones. Give equally many."
            )
        if not len(faces):
            return np.zeros(0, np.float32)
        pairs = pd.DataFrame(names)
        return np.mean([scorer.score(pairs).scores for scorer in self._scorers(faces)], axis=0)

    @torch.no_grad()
    def embed(self, images: Images) -> np.ndarray:
        """Return a vector for each image. An ensemble's joins its members' unit vectors."""
        faces = self.new_faces()
        if not (numbers := [faces.number[name] for name in faces.add(images)]):
            raise KinbenchError("There are no images to embed.")
        vectors = [
            scorer.method.embedding(scorer.encode(np.arange(len(faces))))
            for scorer in self._scorers(faces)
        ]
        joined = torch.hstack([*map(functional.normalize, vectors)] if vectors[1:] else vectors)
        return joined.cpu().numpy()[numbers]

    def _scorers(self, faces: LooseFaces) -> list[Scorer]:
        on_device = DeviceFaces(faces, self.device)
        return [Scorer(member, on_device) for member in self.members]


def load(
    run: Result | str | Path,
    *,
    method: str | None = None,
    backbone: str | Path | None = None,
    detector: str | Path | None = None,
    fold: int = 0,
    device: str = "auto",
) -> TrainedModel:
    """Load the model of a finished run. It aligns images as the run did.

    Args:
        run: A result or a run's folder.
        method: The run's method, if it came from a Python file. It must be named again, because a
            run's folder may not make code run.
        backbone: The run's backbone, if it has moved or came from a Python file.
        detector: The run's face detector, if it has moved.
        fold: Which fold's model and threshold to load, counting from 0.
        device: `auto`, `cpu`, `cuda` or `mps`.

    Returns:
        The model, with its `score`, `embed` and `threshold`.

    Example:
        >>> import numpy as np
        >>> [result] = kinbench.run("demo", "cosine")
        >>> model = kinbench.load(result)
        >>> faces = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
        >>> is_kin = model.score(faces[:2], faces[2:]) >= model.threshold
        >>> is_kin.shape
        (2,)
    """
    result = read_result(run)
    if result.scored_outside or result.protocol_version is None:
        raise KinbenchError("This result is of scores made elsewhere, so it has no model.")
    spec, folds = spec_of(result), len(result.views.published.fold_thresholds)
    source = SourceRun(spec.from_run or result.folder or "")
    if not 0 <= fold < folds:
        raise KinbenchError(f"The run has the folds 0 to {folds - 1}.")
    name, plugin = load_method(source.method([method] if method else []))
    config = configure(name, plugin, source.spec.config, quick=False, from_scratch=False)
    reference = source.backbone(str(backbone) if backbone else None) or DEFAULT_PACK
    source.refuse_other_weights(weights := find_backbone(reference))
    where = Device.choose(RunOptions.checked({"device": device}).device, "float32")
    size = plugin.ensemble_size(config)
    files = (
        checkpoints.file_name(fold if source.has_folds else None, member if size > 1 else None)
        for member in range(size)
    )
    # Building a model seeds torch, which is no business of the caller's program.
    with torch.random.fork_rng([]):
        members = [
            Checkpoint(source.folder / file).model(plugin, config, weights, where, seed)
            for file, seed in zip(files, count(spec.seed, MEMBER_SEEDS), strict=False)
        ]

    def find_detector() -> Path:
        named = detector or source.detector(detector_beside(reference))
        return pack_model(str(named or DEFAULT_PACK), "detector")

    face_size = _face_size(spec)
    # Runs of version 1 took an image of the right size as aligned.
    checks = bool(spec.detector and spec.face_size) and not spec.synthetic
    crop = cropper(
        size=face_size, align=spec.align, find_detector=find_detector, check_aligned=checks
    )
    thresholds: dict[str, float] = {
        view: found[fold]
        for view in VIEWS
        if len(found := result.views[view].fold_thresholds) == folds
    }
    return TrainedModel(result, thresholds, members, where, lambda: LooseFaces(face_size, crop))


def _face_size(spec: RunSpec) -> int:
    """Results of version 1 did not record it."""
    if not spec.face_size and spec.protocol_name in registry.built_in("protocol"):
        return load_protocol(spec.protocol_name)[1].face_size
    return spec.face_size or Protocol.face_size
