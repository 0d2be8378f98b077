"""The `kinbench` command. Each subcommand imports its work when called, so `--help` is quick."""

import os
import signal
import sys
from types import FrameType

import typer

import kinbench
from kinbench.cli import analysis, data, leaderboard, models, plugins, run, tune
from kinbench.cli.options import Command
from kinbench.errors import KinbenchError
from kinbench.progress import say

app = typer.Typer(
    help="A benchmark suite for fair facial kinship verification. Try: kinbench run",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=Command)(run.run)
app.command(cls=Command)(tune.tune)
app.command("list", cls=Command)(plugins.list_installed)
app.add_typer(data.app, name="data")
for command in (
    *(models.pairs, models.predict),
    *(analysis.score, analysis.audit, analysis.compare, analysis.plot),
    *(plugins.new, plugins.check),
    *(leaderboard.submit, leaderboard.verify, leaderboard.leaderboard),
):
    app.command(cls=Command)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(kinbench.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, help="Print the version."
    ),
) -> None:
    pass


def _stop(number: int, frame: FrameType | None) -> None:
    # Unwinding removes half-written files and frees locks.
    say("Stopped. The same command picks up where this one left off.")
    sys.exit(128 + number)


def _has_memory_cap() -> bool:
    if sys.platform == "win32":
        return False
    from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit

    return any(getrlimit(kind)[0] != RLIM_INFINITY for kind in (RLIMIT_AS, RLIMIT_DATA))


def main() -> None:
    if _has_memory_cap():
        # Arrow's usual pool reserves gigabytes that it does not use, and `ulimit` counts them.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app(prog_name="kinbench")
    except (KinbenchError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        say("Error: out of memory. Lists at the limit of 3,000,000 rows need up to 6 GB.")
        sys.exit(1)
