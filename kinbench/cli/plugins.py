from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import kinbench
from kinbench.cli import options
from kinbench.cli.output import print_check, print_json, print_line
from kinbench.report.table import Table, print_tables


def list_installed(as_json: options.Json = False) -> None:
    """List the methods, protocols and backbones."""
    listing = kinbench.list()
    if as_json:
        print_json(listing)
        return
    tables = []
    for kind, items in listing.items():
        rows = [
            [item["name"], f"BROKEN: {item['problem']}" if item.get("problem") else item["summary"]]
            for item in items
        ]
        tables.append(Table(kind.capitalize(), ["Name", "Summary"], rows, labels=2))
    tables[-1].notes.append(
        "--backbone also takes a pack's folder, a weight file, a Hugging Face id or file.py:Class."
    )
    print_tables(tables)


def new(
    name: Annotated[str, Argument(help="The plugin's name, such as my-method.")],
    protocol: Annotated[bool, Option("--protocol", help="Write a protocol, not a method.")] = False,
    out: Annotated[Path, Option(metavar="DIR", help="Where to put the package's folder.")] = Path(),
) -> None:
    """Write an installable plugin package that works as it is."""
    folder = kinbench.new(name, protocol=protocol, out=out)
    check_it = f"kinbench data check --protocol {name}" if protocol else f"kinbench check {name}"
    print_line(f"Wrote {folder}. Next:\n  pip install -e {folder.absolute()}\n  {check_it}")


def check(
    method: Annotated[str, Argument(help="A name or file.py:Class.")], as_json: options.Json = False
) -> None:
    """Test a method against the contract."""
    findings = kinbench.check(method)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    for finding in [] if as_json else findings:
        print_check(*finding)
    if any(finding.problem for finding in findings):
        raise Exit(1)
