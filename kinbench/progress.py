"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import re
import sys
from threading import RLock
from types import SimpleNamespace

from tqdm import tqdm

_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_IN_A_LOG = {
    "file": SimpleNamespace(write=lambda text: say(text.strip()) if text.strip() else None),
    "bar_format": "{desc}: {n:,}/{total:,}, {remaining} left",
    **{"delay": 15, "mininterval": 15, "maxinterval": 15, "position": 0},
}
# The default lock is shared between processes, and a killed run would leak it.
tqdm.set_lock(RLock())


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(message: str) -> None:
    tqdm.write(printable(message), sys.stderr)


def progress(title: str, total: int, done: int = 0) -> tqdm:
    """Use it in a `with` block, and call its `update` with each amount of finished work."""
    options = {} if sys.stderr.isatty() else _IN_A_LOG
    return tqdm(desc=printable(title), total=total, initial=done, leave=False, **options)
