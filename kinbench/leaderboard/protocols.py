"""What the installed protocols say of themselves, for the entries that name them."""

from functools import cache
from importlib.metadata import entry_points

from kinbench import registry
from kinbench.errors import KinbenchError
from kinbench.protocol import Protocol
from kinbench.runs.dataset import load_protocol


@cache
def summaries(kind: registry.Kind) -> dict[str, str]:
    """One line on each installed plugin. Reading them takes too long to repeat for each entry."""
    return {each.name: each.summary for each in registry.installed(kind)}


def installed_protocol(name: str) -> Protocol | None:
    """Only an installed protocol is loaded: an entry must not be able to name a file to run."""
    installed = entry_points(group="kinbench.protocols").names
    try:
        return load_protocol(name)[1] if name in installed else None
    except KinbenchError:
        return None
