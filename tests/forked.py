"""Processes forked from one that has imported torch and the rest, which takes many seconds."""

import multiprocessing
import os
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

import pytest

from helpers import skip_plots
from kinbench.cli.main import main

CONTEXT = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
CONTEXT.set_forkserver_preload(
    ["kinbench.api.run", "kinbench.report.html", "torch._dynamo", "forked"]
)


class Command:
    """The `kinbench` command, started at once. `most_bytes` limits the size of its files."""

    def __init__(self, *words, most_bytes=None):
        self._output = TemporaryDirectory()
        arguments = [*map(str, words)], dict(os.environ), self._output.name, most_bytes
        self.process = CONTEXT.Process(target=_run, args=arguments)
        self.process.start()

    def wait(self):
        self.process.join()
        with self._output as folder:
            texts = [Path(folder, name).read_text() for name in "12"]
        return CompletedProcess([], self.process.exitcode, *texts)


def _run(words, environment, output, most_bytes):
    os.environ.clear()
    os.environ.update(environment)
    for number in (1, 2):
        os.dup2(os.open(Path(output, str(number)), os.O_WRONLY | os.O_CREAT), number)
    if most_bytes:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    skip_plots(pytest.MonkeyPatch())
    sys.argv[1:] = words
    main()
