"""What the runs of one command share: their data, backbone and device."""

from functools import cached_property
from typing import Any

from kinbench import plugin_source
from kinbench.backbones.catalogue import BackboneSource, detector_beside, find_backbone
from kinbench.backbones.packs import PACKS, pack_model
from kinbench.data.pairs import distinct
from kinbench.data.store import Faces
from kinbench.engine.device import Device
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.frozen import FrozenOutputs
from kinbench.files import file_digest
from kinbench.runs.dataset import Dataset
from kinbench.runs.source import SourceRun
from kinbench.runs.spec import RunOptions, absolute


class Session:
    """Opens what the options name. Their device and precision must be settled already."""

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.source = source = SourceRun(options.from_run) if options.from_run else None
        self.dataset = Dataset.open(
            options.protocol,
            options.data,
            options.drop_missing,
            options.columns,
            validation_only=options.validation_only,
        )
        self.protocol_sources = plugin_source.sources_of(type(self.dataset.protocol))
        named = source.backbone(options.backbone) if source else options.backbone
        self._backbone = named or self.dataset.protocol.default_backbone
        self.backbone = find_backbone(self._backbone).with_input(options.channels, options.scaling)
        beside = detector_beside(self._backbone)
        self._detector = options.detector or (source.detector(beside) if source else beside)
        if source:
            source.refuse_misuse(self.dataset, self.backbone)
        self.frozen_outputs = FrozenOutputs()
        # For each fold, the backbone with its input settled, and how that was done.
        self.settled: dict[int, tuple[BackboneSource, list[str]]] = {}
        self._stored: dict[bool, Faces] = {}
        self._faces: dict[bool, DeviceFaces] = {}

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The fields of a RunSpec that say what was opened."""
        dataset, protocol, source = self.dataset, self.dataset.protocol, self.source
        detector = None if self.options.align == "never" else self._detector
        # A pack by name is pinned by its checksum, and need not be downloaded to be identified.
        by_name = detector is None or detector in PACKS
        return dataset.description(self.options.protocol) | {
            "official_lists": dataset.official and not (source and not source.spec.official_lists),
            "synthetic": protocol.synthetic or bool(source and source.spec.synthetic),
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
        if training not in self._stored:
            roles = () if training else ("train", "select")
            tables = (table for role, table in self.dataset.tables() if role not in roles)
            names = list(dict.fromkeys(name for table in tables for name in distinct(table)))
            self._stored[training] = self.dataset.faces(
                names, align=self.options.align, detector=self._detector
            )
        return self._stored[training]

    def faces(self, *, training: bool) -> DeviceFaces:
        if training not in self._faces:
            self._faces[training] = DeviceFaces(self.stored_faces(training=training), self.device)
        return self._faces[training]
