from pathlib import Path

from kinbench import Protocol, Spec


class KinRace(Protocol):
    """KFC's parent-child pairs from six datasets, labelled with four races."""

    spec = Spec.read(Path(__file__).with_suffix(".toml"))
