"""What the runs of one command share: their data, backbone and device."""

from functools import cached_property
from pathlib import Path
from typing import Any

from kinbench import plugin_source
from kinbench.backbones.catalogue import detector_beside, find_backbone
from kinbench.backbones.packs import PACKS, pack_model
from kinbench.data.controlled import CONTROLLED_VERSION
from kinbench.data.pairs import distinct
from kinbench.data.store import Faces
from kinbench.engine.device import Device
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.frozen import FrozenOutputs
from kinbench.files import file_digest
from kinbench.runs.dataset import Dataset
from kinbench.runs.source import SourceRun
from kinbench.runs.spec import RunOptions


class Session:
    """Opens what the options name. Their device and precision must be settled already."""

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.source = source = SourceRun(options.from_run) if options.from_run else None
        self.dataset = Dataset.open(
            options.protocol, options.data, options.drop_missing, options.columns
        )
        self.protocol_sources = plugin_source.sources_of(type(self.dataset.protocol))
        trained_with = source and source.spec.backbone
        self._backbone = options.backbone or trained_with or self.dataset.protocol.default_backbone
        self.backbone = find_backbone(self._backbone)
        beside = detector_beside(self._backbone)
        self._detector = options.detector or (source.detector(beside) if source else beside)
        if source:
            source.refuse_misuse(self.dataset, self.backbone)
        self.frozen_outputs = FrozenOutputs()
        self._faces: dict[bool, DeviceFaces] = {}

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The fields of a RunSpec that say what was opened."""
        dataset, protocol, source = self.dataset, self.dataset.protocol, self.source
        detector = None if self.options.align == "never" else self._detector
        # A pack by name is pinned by its checksum, and need not be downloaded to be identified.
        by_name = detector is None or detector in PACKS
        return {
            "protocol": absolute(self.options.protocol),
            "data": None if protocol.own_data() else str(dataset.root.path),
            "protocol_name": dataset.name,
            "protocol_version": protocol.spec.version,
            "controlled_version": CONTROLLED_VERSION,
            "official_lists": dataset.official and not (source and not source.spec.official_lists),
            "synthetic": protocol.synthetic or bool(source and source.spec.synthetic),
            "lists_digest": dataset.lists_digest,
            "faces_digest": dataset.faces_digest,
            "names_digest": dataset.names_digest,
            "dropped_pairs": dataset.dropped_pairs,
            "face_size": protocol.face_size,
            "quick_faces": protocol.quick_faces,
            "backbone": absolute(self._backbone),
            "backbone_name": self.backbone.name,
            "weights_sha256": self.backbone.sha256,
            "detector": detector and absolute(detector),
            "detector_identity": detector
            if by_name
            else file_digest(pack_model(str(detector), "detector")),
            "from_run": source and str(source.folder.absolute()),
            "source": source and source.spec,
            "source_digest": source and source.digest,
        }

    @cached_property
    def device(self) -> Device:
        """Not asked for until work starts: a cluster's login node may have no GPU."""
        return Device.choose(self.options.device, self.options.precision)

    def stored_faces(self, *, training: bool) -> Faces:
        roles = () if training else ("train", "select")
        tables = (table for role, table in self.dataset.tables() if role not in roles)
        names = list(dict.fromkeys(name for table in tables for name in distinct(table)))
        return self.dataset.faces(names, align=self.options.align, detector=self._detector)

    def faces(self, *, training: bool) -> DeviceFaces:
        if training not in self._faces:
            self._faces[training] = DeviceFaces(self.stored_faces(training=training), self.device)
        return self._faces[training]


def absolute(reference: str) -> str:
    """A reference to a file, spelt so that it works from any folder. Names stay as they are."""
    file = reference.rpartition(":")[0] if ".py:" in reference else reference
    path = Path(file).expanduser()
    weights = (path.glob(pattern) for pattern in ("*.onnx", "*/*.onnx", "*.safetensors"))
    is_path = path.exists() and (
        bool(path.suffix) or "/" in file or file in ("..", ".") or any(map(any, weights))
    )
    return str(path.absolute()) + reference[len(file) :] if is_path else reference
