import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    protocol: options.Protocol = "demo",
    method: Annotated[
        list[str] | None,
        Option(metavar="M", help="A name or file.py:Class. Repeatable. Default: every baseline."),
    ] = None,
    data: options.Data = None,
    backbone: options.Backbone = None,
    budget: Annotated[
        str, Option(metavar="quick|paper", help="20,000 training faces, or each paper's schedule.")
    ] = "quick",
    seed: Annotated[list[int] | None, Option(metavar="N", help="Repeatable. Default: 0.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a method's setting. Repeatable."),
    ] = None,
    from_run: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Evaluate a trained run on this protocol."),
    ] = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where to compute.")] = "auto",
    out: Annotated[Path, Option(metavar="DIR", help="Where run folders go.")] = Path("runs"),
    as_json: options.Json = False,
    channels: Annotated[
        str | None,
        Option(metavar="rgb|bgr", help="The backbone's channel order, in place of its own."),
    ] = None,
    scaling: Annotated[
        str | None,
        Option(
            metavar="signed|unit|raw|imagenet",
            help="The backbone's pixels: -1 to 1, 0 to 1, 0 to 255, or ImageNet's mean and std.",
        ),
    ] = None,
    detector: options.Detector = None,
    align: options.Align = "auto",
    drop_missing: options.DropMissing = False,
    columns: options.Columns = None,
    precision: Annotated[
        str,
        Option(
            metavar="auto|float32|bfloat16", help="For training. auto is bfloat16 where it is fast."
        ),
    ] = "auto",
    compile: Annotated[
        bool | None, Option(help="Use torch.compile. Default: for long training on a GPU.")
    ] = None,
    save_memory: Annotated[
        bool, Option("--save-memory", help="Train in less memory, by computing blocks twice.")
    ] = False,
    checkpoint_seconds: Annotated[
        float, Option(metavar="S", help="How often training saves its place.")
    ] = 120,
    by: options.By = None,
    equalized_odds: options.EqualizedOdds = False,
    executor: Annotated[
        str, Option(metavar="inline|local|slurm", help="local is one job a GPU; slurm is an array.")
    ] = "inline",
    slurm: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An sbatch option, such as partition=gpu. Repeatable."),
    ] = None,
) -> None:
    """Train and evaluate methods on a protocol."""
    arguments: dict[str, Any] = context.params | {
        "method": method or (),
        "seed": seed or 0,
        "by": by or (),
        "settings": {
            key: _value(text) for key, text in options.assignments("--set", settings).items()
        },
        "columns": options.assignments("--column", columns),
        "slurm": options.assignments("--slurm", slurm),
    }
    del arguments["as_json"]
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


def _value(text: str) -> Any:
    """Numbers and words stay text, for the method's own Config to read."""
    try:
        return json.loads(text) if text.startswith(("[", "{")) else text
    except ValueError:
        return text


def _show(results: list[Result], protocol: str, equalized_odds: bool) -> None:
    from kinbench.report.summary import overview_table, published_table, result_table
    from kinbench.report.table import print_tables
    from kinbench.runs.dataset import load_protocol

    tables = []
    if len(results) <= RESULTS_SHOWN_IN_FULL or equalized_odds:
        published = load_protocol(protocol)[1].spec.published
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
