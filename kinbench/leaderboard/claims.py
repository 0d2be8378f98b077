"""Checks what an entry says of its run against all else that it records."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from kinbench.data.root import DataRoot, ListFile
from kinbench.errors import KinbenchError, examples
from kinbench.leaderboard.entry import Entry, same_scores
from kinbench.protocol import Protocol
from kinbench.runs.provenance import headline, provenance_fields


def check_claims(entry: Entry, protocol: Protocol | None) -> None:
    """`protocol` is the installed one whose lists the entry must match, if there is one."""
    described = _against_spec if entry.spec.controlled_version > 1 else _against_command
    if wrong := [*described(entry), *_against_training(entry), *_against_lists(entry, protocol)]:
        raise KinbenchError(f"It contradicts itself or its protocol: {examples(wrong, 3)}.")


def check_seed(entry: Entry, earlier: Sequence[Entry]) -> None:
    """One run must not pass for several seeds, which would narrow its intervals."""
    spec, key = entry.spec, entry.result.provenance.key
    for other in earlier:
        if (other.name, other.spec.conditions) != (entry.name, spec.conditions):
            continue
        if other.spec.variant != spec.variant:
            continue
        if other.spec.seed == spec.seed or other.result.provenance.key == key:
            raise KinbenchError(f"It has the seed or the key of {other.folder}.")
        if entry.result.must_vary_by_seed and same_scores(entry.scores(), other.scores()):
            raise KinbenchError(
                f"It claims another seed than {other.folder}, with the same scores."
            )


def _against_spec(entry: Entry) -> Iterator[str]:
    result, spec = entry.result, entry.spec
    if spec.key != result.provenance.key:
        yield "its key does not follow from its RunSpec"
    recorded = provenance_fields(spec) | {"command": spec.command_with_training}
    del recorded["spec"]
    for stated, expected in ((result, headline(spec)), (result.provenance, recorded)):
        for name, value in expected.items():
            if getattr(stated, name) != value:
                yield f"{name} is {getattr(stated, name)!r}, and its RunSpec says {value!r}"
    if spec.validation_only:
        yield "its figures are of validation pairs"
    if spec.weights_used not in (None, spec.weights_sha256 or spec.backbone_name):
        yield "the weights that it used are not its backbone's"
    if spec.steps != spec.config.get("steps"):
        yield "its number of steps is not that of its settings"
    inherited = {"weights_sha256", "budget", "seed"}
    if spec.source and spec.model_dump(include=inherited) != spec.source.model_dump(
        include=inherited
    ):
        yield "its backbone, budget or seed is not that of the run that trained it"


def _against_command(entry: Entry) -> Iterator[str]:
    """A run of version 1 has no RunSpec from which its key would follow."""
    result, provenance = entry.result, entry.result.provenance
    flags = dict(pairwise(shlex.split(provenance.command)))
    if len({str(result.seed), str(provenance.seed), flags.get("--seed", str(result.seed))}) > 1:
        yield "it gives two seeds"
    if result.budget not in ("custom", flags.get("--budget", result.budget)):
        yield "its budget is not its command's"
    references = provenance.backbone_reference, flags.get("--backbone")
    if any(each and str(result.backbone) not in each for each in references if result.backbone):
        yield "its backbone is not its command's"


def _against_training(entry: Entry) -> Iterator[str]:
    result, allowed = entry.result, (entry.spec.source or entry.spec).quick_faces
    faces = result.training.faces if result.training else 0
    # A stage takes one step at least, and a closed-form stage takes whole families.
    if result.budget == "quick" and allowed and faces > 2 * allowed:
        yield f"it trained on {faces:,.0f} faces, past the quick budget"


def _against_lists(entry: Entry, protocol: Protocol | None) -> Iterator[str]:
    result = entry.result
    if protocol and protocol.synthetic and not result.synthetic:
        yield "it does not say that its faces are synthetic"
    if not result.official_lists:
        return
    lists = result.provenance.lists
    root = DataRoot(Path())
    root.lists = {
        role: ListFile(Path(each.file), each.blob, each.official) for role, each in lists.items()
    }
    if result.dropped_pairs or entry.spec.columns or (protocol and not protocol.is_official(root)):
        yield "it claims official lists, and its lists are not the released ones"
