"""`kinbench list`"""

import builtins
from dataclasses import asdict
from typing import Any

from kinbench import registry
from kinbench.backbones.catalogue import NAMED


def list() -> dict[str, builtins.list[dict[str, Any]]]:
    """List the installed methods and protocols, and the backbones that have a name.

    Returns:
        Under each of `methods`, `protocols` and `backbones`, dictionaries with a `name` and a
        `summary`. A plugin that cannot be loaded also has a `problem`.

    Example:
        >>> "kinrace" in [protocol["name"] for protocol in kinbench.list()["protocols"]]
        True
    """
    return {
        "methods": [asdict(each) for each in registry.installed("method")],
        "protocols": [asdict(each) for each in registry.installed("protocol")],
        "backbones": [{"name": name, "summary": summary} for name, summary in NAMED.items()]
        + [asdict(each) for each in registry.installed("backbone")],
    }
