"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_IN_A_LOG = {"delay": 15, "mininterval": 15, "bar_format": "{desc}: {n}/{total}, {remaining} left"}
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(message: str) -> None:
    tqdm.write(printable(message), sys.stderr)


class _LogLines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            say(str(self))


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Give a function to call with each amount of finished work."""
    kind, options = (tqdm, {}) if sys.stderr.isatty() else (_LogLines, _IN_A_LOG)
    with kind(desc=printable(title), total=total, initial=done, leave=False, **options) as bar:
        yield bar.update
