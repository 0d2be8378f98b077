"""Options and output that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Data = Annotated[
    Path | None, Option(metavar="DIR", help="The data folder. Default: KINBENCH_DATA.")
]
PROTOCOL_HELP = "A name from `kinbench list`, a TOML file, or file.py:Class."
Protocol = Annotated[str, Option(metavar="P", help=PROTOCOL_HELP)]
AnyProtocol = Annotated[str | None, Option(metavar="P", help=PROTOCOL_HELP)]
Backbone = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_PATH",
        help="A pack, a weight file or a Hugging Face id. Default: the protocol's.",
    ),
]
Detector = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_PATH",
        help="The face detector. Default: the backbone's pack's, else buffalo_l's.",
    ),
]
Align = Annotated[
    str,
    Option(
        metavar="auto|always|never", help="auto aligns every image that is not already 112×112."
    ),
]
DropMissing = Annotated[
    bool,
    Option(
        "--drop-missing", help="Leave out pairs whose images are missing. The lists become custom."
    ),
]
EqualizedOdds = Annotated[
    bool,
    Option("--equalized-odds", help="Also show per-group thresholds, which use race at test time."),
]
Relations = Annotated[
    list[str] | None,
    Option("--relation", metavar="TAG", help="A further relation tag to accept. Repeatable."),
]


def print_json(value: Any) -> None:
    print(
        json.dumps(
            value, indent=1, allow_nan=False, default=lambda model: model.model_dump(mode="json")
        )
    )
