"""A job is one method and seed on one protocol. Its key covers all that its scores depend on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from kinbench import registry
from kinbench.backbones.catalogue import BackboneSource, detector_beside, find_backbone
from kinbench.backbones.packs import PACKS, pack_model
from kinbench.data.pairs import distinct
from kinbench.engine import distributed
from kinbench.engine.device import Device
from kinbench.engine.methods import configure, load_method
from kinbench.engine.scoring import DeviceFaces
from kinbench.errors import NotApplicable
from kinbench.files import digest_of, file_digest, slug
from kinbench.method import Method
from kinbench.result import ListRecord, Provenance
from kinbench.runs.dataset import Dataset
from kinbench.runs.folder import versions
from kinbench.runs.options import Options, command_line, setting_words
from kinbench.runs.source import SourceRun


class Session:
    """What the jobs of one command share."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.device = Device.choose(options.device, options.precision)
        distributed.join(self.device.where)
        self.source = SourceRun(options.from_run) if options.from_run else None
        self.dataset = Dataset.open(options.protocol, options.data, options.drop_missing)
        self.protocol_digest = registry.source_digest(type(self.dataset.protocol))
        trained_with = self.source and self.source.result.provenance.backbone_reference
        self.backbone_reference = (
            options.backbone or trained_with or self.dataset.protocol.default_backbone
        )
        self.backbone: BackboneSource = find_backbone(self.backbone_reference)
        self.detector = options.detector or detector_beside(self.backbone_reference)
        if self.source:
            self.source.refuse_misuse(self.dataset, self.backbone)
        self._faces: dict[bool, DeviceFaces] = {}

    def faces(self, *, training: bool) -> DeviceFaces:
        if training not in self._faces:
            tables = (
                table
                for role, table in self.dataset.tables()
                if training or role not in ("train", "select")
            )
            names = list(dict.fromkeys(name for table in tables for name in distinct(table)))
            store = self.dataset.faces(names, align=self.options.align, detector=self.detector)
            self._faces[training] = DeviceFaces(store, self.device)
        return self._faces[training]

    @cached_property
    def faces_digest(self) -> str:
        return digest_of(self.dataset.digests)

    @cached_property
    def detector_identity(self) -> str:
        """A pack by name is pinned by its checksum, and need not be downloaded to be identified."""
        return (
            self.detector
            if self.detector in PACKS
            else file_digest(pack_model(self.detector, "detector"))
        )


@dataclass
class Job:
    session: Session
    reference: str
    name: str
    method: type[Method]
    config: BaseModel
    seed: int
    method_digest: str

    @classmethod
    def plan(cls, session: Session, reference: str, seed: int) -> Job:
        name, method = load_method(reference)
        options, source = session.options, session.source
        config = configure(
            name,
            method,
            source.result.provenance.config if source else options.settings,
            quick=options.budget == "quick",
            from_scratch=session.backbone.file is None,
        )
        job = cls(session, reference, name, method, config, seed, registry.source_digest(method))
        for train in (split.train for split in session.dataset.splits if job.trains):
            if not train["label"].any():
                raise NotApplicable(
                    f"{name} trains, and {session.dataset.name} has no training pairs."
                )
            if method.needs_groups(config) and len(set(train["group"].unique()) - {""}) < 2:
                raise NotApplicable(
                    f"{name} needs race labels, and the training pairs of "
                    f"{session.dataset.name} have none."
                )
        return job

    @property
    def trains(self) -> bool:
        return self.session.source is None and self.method.stages is not Method.stages

    @cached_property
    def selections(self) -> list[str]:
        """The rules that give a result each. `std` needs groups among the selection pairs."""
        if source := self.session.source:
            return [source.result.training.selection if source.result.training else "last"]
        grouped = all(
            len(set(split.select["group"].unique()) - {""}) > 1
            for split in self.session.dataset.splits
        )
        rules = [rule for rule in self.method.selections if grouped or rule != "std"] or ["auc"]
        return list(rules if self.trains else rules[:1])

    @property
    def budget(self) -> str:
        if self.session.source:
            return str(self.session.source.result.budget)
        return (
            self.session.options.budget if self.config.model_dump()["steps"] is None else "custom"
        )

    @cached_property
    def key(self) -> str:
        session, options, dataset = self.session, self.session.options, self.session.dataset
        return digest_of(
            [
                *(
                    self.name,
                    self.method_digest,
                    self.config.model_dump(mode="json"),
                    self.seed,
                    self.budget,
                ),
                *(dataset.name, session.protocol_digest, dataset.protocol.spec.version),
                *(
                    dataset.lists_digest,
                    dataset.official,
                    dataset.dropped_pairs,
                    session.faces_digest,
                ),
                *(
                    session.backbone.name,
                    session.backbone.sha256,
                    session.detector_identity,
                    options.align,
                ),
                *(
                    session.device.where.type,
                    session.device.precision,
                    options.compile,
                    distributed.world_size(),
                ),
                session.source and session.source.digest,
                versions("torch")["torch"],
            ]
        )

    @cached_property
    def folder(self) -> Path:
        out = Path(self.session.options.out).expanduser()
        return (
            out
            / slug(self.session.dataset.name)
            / f"{slug(self.name)}-seed{self.seed}-{self.key[:10]}"
        )

    def folder_of(self, rule: str) -> Path:
        return self.folder if rule == self.selections[0] else self.folder / f"best-{rule}"

    def name_of(self, rule: str) -> str:
        if self.session.source:
            return self.session.source.result.method
        return self.name if rule == self.selections[0] else f"{self.name}@{rule}"

    def checkpoint(self, rule: str, fold: int, member: int) -> Path:
        """Where a trained model is: in this run's folder, or in that of the run it came from."""
        source = self.session.source
        name = "checkpoint"
        name += f"-fold{fold}" if not source and len(self.session.dataset.splits) > 1 else ""
        name += f"-member{member}" if self.method.ensemble_size(self.config) > 1 else ""
        return (source.folder if source else self.folder_of(rule)) / f"{name}.safetensors"

    def provenance(self, detector_sha256: str | None) -> Provenance:
        session, options, dataset = self.session, self.session.options, self.session.dataset
        config = self.config.model_dump(mode="json")
        settings = {key: config[key] for key in options.settings if key in config}
        backbone = _absolute(session.backbone_reference)
        flags: dict[str, object] = {
            "protocol": _absolute(options.protocol),
            "method": _absolute(self.reference),
            "data": None if dataset.protocol.own_data() else dataset.root.path,
            "backbone": backbone,
            "detector": options.detector and _absolute(options.detector),
            "align": options.align != "auto" and options.align,
            "drop-missing": options.drop_missing,
            "precision": session.device.precision,
            "compile" if options.compile else "no-compile": options.compile is not None,
        }
        if session.source:
            flags["from"] = session.source.folder.absolute()
            settings = session.source.result.provenance.settings
        else:
            flags |= {"budget": options.budget, "seed": self.seed, "set": setting_words(settings)}
        return Provenance(
            command=command_line("run", flags),
            versions=versions("torch", "insightface", "onnxruntime", "pillow"),
            lists={
                role: ListRecord(file=each.path.name, blob=each.blob, official=each.official)
                for role, each in dataset.root.lists.items()
            },
            lists_digest=dataset.lists_digest,
            training_lists_digest=session.source.result.provenance.lists_digest
            if session.source
            else None,
            faces_digest=session.faces_digest,
            method_digest=self.method_digest,
            weights_sha256=session.backbone.sha256,
            detector_sha256=detector_sha256,
            align=options.align,
            method_reference=_absolute(self.reference),
            backbone_reference=backbone,
            config=config,
            settings=settings,
            seed=self.seed,
            device=session.device.where.type,
            precision=session.device.precision,
            processes=distributed.world_size(),
            key=self.key,
        )


def _absolute(reference: str) -> str:
    """A reference to a file, spelt so that it works from any folder. Names stay as they are."""
    file = reference.rpartition(":")[0] if ".py:" in reference else reference
    path = Path(file).expanduser()
    is_path = path.exists() and (
        bool(path.suffix) or "/" in file or file in ("..", ".") or any(path.glob("*.onnx"))
    )
    return str(path.absolute()) + reference[len(file) :] if is_path else reference
