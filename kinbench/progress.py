"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

SECONDS_BETWEEN_LINES = 15
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Give a function to call with each amount of finished work."""
    if not sys.stderr.isatty():
        yield _log_lines(title, total, done)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(title), total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)


def _log_lines(title: str, total: int, done: int) -> Callable[[int], None]:
    started = spoken = time.monotonic()
    done_before = done

    def advance(amount: int) -> None:
        nonlocal done, spoken
        done += amount
        now = time.monotonic()
        if now - spoken >= SECONDS_BETWEEN_LINES:
            spoken = now
            left = (now - started) / (done - done_before) * (total - done)
            say(f"{title}: {done:,}/{total:,}, {timedelta(seconds=round(left))} left")

    return advance
