"""The entry point of a worker process. It imports the rest of kinbench only once that is pinned."""

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinbench import plugin_source
from kinbench.files import write_text


@dataclass(frozen=True)
class Task:
    """One fold of one run. Whichever task finishes a run's last fold also writes its results."""

    spec_json: str
    fold: int
    # The code and the import path that the run was planned with. A task may start hours later.
    sources: plugin_source.Sources
    import_path: list[str]
    # Where the task says why it failed.
    failure_file: Path

    def __call__(self) -> None:
        sys.path += [each for each in self.import_path if each not in sys.path]
        with plugin_source.pinned(self.sources):
            from kinbench.runs.execute import execute_planned

            if failure := execute_planned(self.spec_json, self.fold):
                write_text(self.failure_file, failure.model_dump_json())

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or time-out, and the same task resumes later."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


if __name__ == "__main__":
    pickle.load(sys.stdin.buffer)()
