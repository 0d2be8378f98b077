"""How a result stores its RunSpec, and how the RunSpec is read back."""

import shlex
from itertools import pairwise
from typing import Any

from pydantic import ValidationError

from kinbench.data.root import DataRoot
from kinbench.errors import invalid
from kinbench.result import ListRecord, Provenance, Result
from kinbench.runs.folder import versions
from kinbench.runs.spec import RunSpec


def headline(spec: RunSpec) -> dict[str, Any]:
    """The fields of a Result that say what ran."""
    return {
        "method": spec.name,
        "protocol": spec.protocol_name,
        "backbone": spec.backbone_name if spec.weights_used or spec.scored_outside else None,
        "budget": None if spec.scored_outside else spec.budget if spec.steps is None else "custom",
        "scored_outside": spec.scored_outside,
        "trained_on": spec.source and spec.source.protocol_name,
        **{name: getattr(spec, name) for name in _SAME_IN_RESULT},
    }


_SAME_IN_RESULT = (
    "protocol_version",
    "official_lists",
    "synthetic",
    "seed",
    "dropped_pairs",
    "trials",
    "validation_only",
)


def provenance_of(spec: RunSpec, root: DataRoot, *packages: str) -> Provenance:
    return Provenance(
        **provenance_fields(spec),
        command=spec.command,
        key=spec.key,
        versions=versions(*packages),
        lists={
            role: ListRecord(file=each.path.name, blob=each.blob, official=each.official)
            for role, each in root.lists.items()
        },
    )


def provenance_fields(spec: RunSpec) -> dict[str, Any]:
    return spec.model_dump(mode="json", include=set(Provenance.model_fields)) | {
        "training_lists_digest": spec.source and spec.source.lists_digest,
        "method_reference": spec.method,
        "backbone_reference": spec.backbone,
        "weights_sha256": spec.weights_used and spec.weights_sha256,
        "device": spec.device_type,
        "spec": spec.model_dump(mode="json", exclude={"out", "checkpoint_seconds", "study"}),
    }


def spec_of(result: Result) -> RunSpec:
    try:
        return RunSpec.model_validate(result.provenance.spec or _from_version_1(result))
    except ValidationError as error:
        raise invalid(f"The provenance of {result.method}", error) from error


def _from_version_1(result: Result) -> dict[str, Any]:
    """Version 1 stored no RunSpec. Some options are in its command only."""
    provenance = result.provenance
    flags = dict(pairwise(shlex.split(provenance.command)))
    name, _, selection = result.method.partition("@")
    fields = provenance.model_dump() | result.model_dump(include=set(_SAME_IN_RESULT))
    fields |= {
        "protocol": result.protocol if result.trained_on else flags.get("--protocol", ""),
        "protocol_name": result.protocol,
        "method": provenance.method_reference,
        "method_name": name,
        "selection": selection or None,
        # It covered all of kinbench, so it cannot tell whether the method itself changed.
        "method_digest": None,
        "budget": flags.get("--budget", "quick") if result.budget == "custom" else result.budget,
        "steps": provenance.config.get("steps"),
        "backbone": provenance.backbone_reference,
        "backbone_name": result.backbone,
        "weights_used": provenance.weights_sha256 or result.backbone,
        "detector": flags.get("--detector"),
        "drop_missing": bool(result.dropped_pairs),
    }
    if result.trained_on:
        trained = dict.fromkeys(("protocol", "protocol_name"), result.trained_on)
        unknown = dict.fromkeys(("faces_digest", "detector_sha256"))
        lists = {"lists_digest": provenance.training_lists_digest}
        fields["source"] = fields | trained | unknown | lists
    return fields
