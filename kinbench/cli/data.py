from dataclasses import asdict

import typer

import kinbench
from kinbench.cli import options
from kinbench.cli.output import print_json, print_line

app = typer.Typer(
    help="Check, download and prepare a protocol's data.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command(cls=options.Command)
def check(
    protocol: options.AnyProtocol = None,
    data: options.Data = None,
    columns: options.Columns = None,
    as_json: options.Json = False,
) -> None:
    """Say what the data folder has, what it lacks and what to do."""
    reports = kinbench.data.check(protocol, data, columns=options.assignments("--column", columns))
    if as_json:
        print_json([asdict(report) for report in reports])
    for report in [] if as_json else reports:
        print_line(f"{report.protocol}: {'NOT READY' if report.problem else 'ready'}")
        for line in (*report.found, *(report.problem or "").splitlines()):
            print_line(f"  {line}")
    if protocol and reports[0].problem:
        raise typer.Exit(2)


@app.command(cls=options.Command)
def lists(protocol: options.Protocol, data: options.Data = None) -> None:
    """Download a protocol's official pair lists. Images come from their owners."""
    for file in kinbench.data.lists(protocol, data):
        print_line(file)


@app.command(cls=options.Command)
def prepare(
    protocol: options.Protocol,
    data: options.Data = None,
    backbone: options.Backbone = None,
    detector: options.Detector = None,
    align: options.Align = "auto",
    drop_missing: options.DropMissing = False,
    columns: options.Columns = None,
) -> None:
    """Decode and align a protocol's images into the face store."""
    counts = kinbench.data.prepare(
        protocol,
        data,
        backbone=backbone,
        detector=detector,
        align=align,
        drop_missing=drop_missing,
        columns=options.assignments("--column", columns),
    )
    print(", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in counts.items()))
