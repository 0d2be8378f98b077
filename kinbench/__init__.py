"""A benchmark suite for fair facial kinship verification.

__init__.pyi lists the public API. Each name is imported on first use, so only training loads torch.
"""

from importlib import import_module

import lazy_loader

# Python binds a subpackage to its parent on the first import only. That is done and undone here,
# so that `kinbench.leaderboard` stays the function.
import_module("kinbench.leaderboard")
del globals()["leaderboard"]

__version__ = "0.1.0"
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
