"""A job is a RunSpec with the code and data that it names, ready to run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from kinbench import plugin_source
from kinbench.backbones.catalogue import BackboneSource
from kinbench.engine import checkpoints, distributed
from kinbench.engine.faces import DeviceFaces
from kinbench.engine.methods import BackboneUse, build, configure, load_method, quick_trials_of
from kinbench.engine.scoring import Scorer
from kinbench.errors import KinbenchError, NotApplicable, unknown_name
from kinbench.files import digest_of
from kinbench.method import Method, TrainingInfo
from kinbench.runs.folder import MAX_TABLE_ROWS
from kinbench.runs.session import Session
from kinbench.runs.spec import RunSpec, absolute


def split_selection(reference: str) -> tuple[str, str | None]:
    """`kfc-grl@std` asks for the method's result under the rule `std` alone."""
    found = re.fullmatch(r"(.+)@(\w+)", reference)
    return (found[1], found[2]) if found else (reference, None)


@dataclass
class Job:
    spec: RunSpec
    session: Session
    method: type[Method]
    config: BaseModel
    # The code behind the method, as it was when the job was planned.
    sources: plugin_source.Sources
    # The one selection rule whose result was asked for, or None for all.
    only: str | None = None

    @classmethod
    def plan(
        cls, session: Session, reference: str, seed: int, tried: Mapping[str, Any] = {}
    ) -> Job:
        """`tried` are a trial's settings, beside the session's own."""
        reference, only = split_selection(reference)
        name, method = load_method(reference)
        options, source = session.options, session.source
        settings = {**options.settings, **tried}
        config = configure(
            name,
            method,
            source.spec.config if source else settings,
            # A stored run lacks the settings added since, and was trained as at their defaults.
            quick=options.budget == "quick" and not source,
            from_scratch=not session.backbone.pretrained,
        )
        values, sources = config.model_dump(mode="json"), plugin_source.sources_of(method)
        harness = {**plugin_source.harness_sources(), **session.protocol_sources}
        as_shipped = options.budget == "quick" and session.backbone.pretrained and not settings
        fields = dict(options) | session.inputs
        fields |= {
            "trials": options.trials or (quick_trials_of(method) if as_shipped else None),
            "method": absolute(reference),
            "seed": seed,
            "settings": {key: values[key] for key in settings if key in values},
            "out": str(Path(options.out).expanduser()),
            "method_name": name,
            "method_digest": plugin_source.digest(sources),
            "config": values,
            "config_digest": digest_of(values),
            "steps": values["steps"],
            "harness_digest": plugin_source.digest(harness),
            "torch_version": str(torch.__version__),
            "device_type": options.device.partition(":")[0],
            "processes": distributed.world_size(),
        }
        spec = RunSpec.model_validate(fields | (source.as_trained if source else {}))
        job = cls(spec, session, method, config, sources, None if source else only)
        job._refuse_unsuitable()
        return job

    @classmethod
    def of(cls, spec: RunSpec) -> Job:
        """In a worker. The run keeps the spec that it was planned with, and so its folder."""
        job = cls.plan(Session(spec), spec.method, spec.seed)
        if changed := [key for key, now in job.session.inputs.items() if now != getattr(spec, key)]:
            raise KinbenchError(
                f"Its inputs changed after the run was planned ({', '.join(changed)}). "
                "Repeat the command."
            )
        return replace(job, spec=spec)

    def _refuse_unsuitable(self) -> None:
        name, dataset = self.spec.name, self.session.dataset
        if self.only and self.only not in self.selections:
            raise unknown_name(f"selection rule of {name}", self.only, self.selections)
        if (count := dataset.most_scores(self.trains)) > MAX_TABLE_ROWS:
            raise KinbenchError(
                f"{name} would score {count:,} pairs of {dataset.name}, over its folds and both "
                f"views. The limit is {MAX_TABLE_ROWS:,}, so shorten the lists."
            )
        for train in (split.train for split in dataset.splits if self.trains):
            if not train["label"].any():
                raise NotApplicable(f"{name} trains, and {dataset.name} has no training pairs.")
            if (
                self.method.needs_groups(self.config)
                and len(set(train["group"].unique()) - {""}) < 2
            ):
                raise NotApplicable(
                    f"{name} needs race labels, and the training pairs of {dataset.name} have none."
                )

    @property
    def trains(self) -> bool:
        return self.session.source is None and self.method.stages is not Method.stages

    @property
    def folds(self) -> range:
        return range(len(self.session.dataset.splits))

    @cached_property
    def selections(self) -> list[str]:
        """The rules that give a result each. `std` needs groups among the selection pairs."""
        if source := self.session.source:
            return [source.result.training.selection if source.result.training else "last"]
        grouped = all(
            len(set(split.select["group"].unique()) - {""}) > 1
            for split in self.session.dataset.splits
        )
        own = (
            self.spec.budget == "quick" and self.method.quick_selections
        ) or self.method.selections
        rules = [rule for rule in own if grouped or rule != "std"] or ["auc"]
        return list(rules if self.trains and not self.spec.study else rules[:1])

    @property
    def faces(self) -> DeviceFaces:
        return self.session.faces(training=self.trains)

    def scorer(
        self, backbone: BackboneSource, training: TrainingInfo, seed: int, use: BackboneUse
    ) -> Scorer:
        """A new, untrained model on the session's faces."""
        model = build(self.method, self.config, backbone, training, self.session.device, seed, use)
        return Scorer(model, self.faces, self.session.frozen_outputs)

    def spec_for(self, rule: str) -> RunSpec:
        first = rule == self.selections[0]
        return self.spec if first else self.spec.model_copy(update={"selection": rule})

    def checkpoint(self, rule: str, fold: int, member: int) -> Path:
        """Where a trained model is: in this run's folder, or in that of the run it came from."""
        source = self.session.source
        name = checkpoints.file_name(
            fold if not source and len(self.folds) > 1 else None,
            member if self.method.ensemble_size(self.config) > 1 else None,
        )
        return (source.folder if source else self.spec_for(rule).folder) / name
