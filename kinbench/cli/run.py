import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

import kinbench
from kinbench.cli import options
from kinbench.cli.output import print_json
from kinbench.progress import say

if TYPE_CHECKING:
    from kinbench.result import Result

RESULTS_SHOWN_IN_FULL = 2


def run(
    context: Context,
    protocol: options.AnyProtocol = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="M", help="A name or file.py:Class. Repeatable. Default: every baseline."),
    ] = None,
    data: options.Data = None,
    backbone: options.Backbone = None,
    budget: options.Budget = None,
    seed: Annotated[list[int] | None, Option(metavar="N", help="Repeatable. Default: 0.")] = None,
    settings: options.Settings = None,
    validation_only: Annotated[
        bool, Option("--validation-only", help="Report on validation pairs; open no test image.")
    ] = False,
    tuned: Annotated[
        Path | None, Option(metavar="STUDY", help="Use the best settings of `kinbench tune`.")
    ] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="Record how many settings you tried by hand.")
    ] = None,
    from_run: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Evaluate a trained run on this protocol."),
    ] = None,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    channels: options.Channels = None,
    scaling: options.Scaling = None,
    detector: options.Detector = None,
    align: Annotated[str | None, options.ALIGN] = None,
    drop_missing: options.DropMissing = False,
    columns: options.Columns = None,
    precision: options.Precision = "auto",
    compile: options.Compile = None,
    save_memory: options.SaveMemory = False,
    checkpoint_seconds: options.CheckpointSeconds = 120,
    by: options.By = None,
    equalized_odds: options.EqualizedOdds = False,
    executor: options.Executor = "inline",
    slurm: options.Slurm = None,
) -> None:
    """Train and evaluate methods on a protocol. The default is demo, which needs no data."""
    arguments = options.for_training(context.params)
    failed = None
    try:
        results = kinbench.run(**arguments)
    except kinbench.RunsFailed as error:
        results, failed = error.results, error
    if os.environ.get("RANK", "0") == "0":
        if as_json:
            print_json(results)
        elif results:
            _show(results, protocol, equalized_odds)
    if failed:
        say(f"Error: {failed}")
        raise Exit(1)


def _show(results: list[Result], given: str | None, equalized_odds: bool) -> None:
    from kinbench.report.summary import overview_table, published_table, result_table
    from kinbench.report.table import print_tables
    from kinbench.runs.dataset import load_protocol
    from kinbench.runs.provenance import spec_of

    tables = []
    if len(results) <= RESULTS_SHOWN_IN_FULL or equalized_odds:
        # The papers' figures are of test pairs.
        spec = spec_of(results[0])
        published = (
            [] if spec.validation_only else load_protocol(given or spec.protocol)[1].spec.published
        )
        for result in results:
            tables.append(result_table(result))
            tables[-1].notes.append(f"Report: {result.folder}{os.sep}report.html")
            tables += [
                table for each in published if (table := published_table(each, result.method)).rows
            ]
    if len(results) > 1:
        tables.append(overview_table(results))
        tables[-1].notes.append(
            f"Each run's folder in {Path(results[0].folder or '').parent} has a report.html."
        )
    print_tables(tables)
