"""Options that several commands share."""

import json
from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand, TyperOption

from kinbench.errors import KinbenchError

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
        help="A pack, a weight file, a Hugging Face id or file.py:Class. Default: the protocol's.",
    ),
]
Detector = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_PATH",
        help="The face detector. Default: the backbone's pack's, else buffalo_l's.",
    ),
]
ALIGN = Option(
    metavar="auto|always|never", help="auto, the default, aligns faces that are not aligned."
)
Align = Annotated[str, ALIGN]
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
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Which column of the lists has a role, such as label=truth. Repeatable.",
    ),
]
By = Annotated[
    list[str] | None,
    Option(
        "--by",
        metavar="COLUMN",
        help="Take the groups from this column of the lists. Repeat it to cross columns: "
        "--by gender --by race.",
    ),
]
Relations = Annotated[
    list[str] | None,
    Option("--relation", metavar="TAG", help="A further relation tag to accept. Repeatable."),
]

Budget = Annotated[
    str | None,
    Option(
        metavar="quick|paper", help="20,000 training faces (the default), or each paper's schedule."
    ),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a method's setting. Repeatable."),
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where to compute.")]
Out = Annotated[Path, Option(metavar="DIR", help="Where run folders go.")]
Channels = Annotated[
    str | None,
    Option(metavar="rgb|bgr", help="The backbone's channel order, in place of its own."),
]
Scaling = Annotated[
    str | None,
    Option(
        metavar="signed|unit|raw|imagenet",
        help="The backbone's pixels: -1 to 1, 0 to 1, 0 to 255, or ImageNet's mean and std.",
    ),
]
Precision = Annotated[
    str,
    Option(
        metavar="auto|float32|bfloat16", help="For training. auto is bfloat16 where it is fast."
    ),
]
Compile = Annotated[
    bool | None, Option(help="Use torch.compile. Default: for long training on a GPU.")
]
SaveMemory = Annotated[
    bool, Option("--save-memory", help="Train in less memory, by computing blocks twice.")
]
CheckpointSeconds = Annotated[
    float, Option(metavar="S", help="How often training saves its place.")
]
Executor = Annotated[
    str, Option(metavar="inline|local|slurm", help="local is one job a GPU; slurm is an array.")
]
Slurm = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="An sbatch option, such as partition=gpu. Repeatable."),
]


class Command(TyperCommand):
    """Refuses an option that is given two values, where typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        collecting = copy(self)
        collecting.params = [copy(each) for each in self.params]
        single = [p for p in collecting.params if isinstance(p, TyperOption) and not p.multiple]
        for option in single:
            option.multiple = True
        given = collecting.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            if len(set(values := given.get(option.name or "", ()))) > 1:
                raise _repeated(option.opts[0], values)
        return super().parse_args(ctx, args)


def _repeated(flag: str, values: Iterable[object]) -> KinbenchError:
    return KinbenchError(
        f"{flag} takes one value, and was given {' and '.join(map(str, values))}. "
        "Run the command once for each."
    )


def assignments(flag: str, words: list[str] | None) -> dict[str, str]:
    """The values of a repeatable KEY=VALUE option."""
    found: dict[str, str] = {}
    for word in words or []:
        key, equals, text = (part.strip() for part in word.partition("="))
        if not equals:
            raise KinbenchError(f"{flag} takes key=value, not '{word}'.")
        if (earlier := found.setdefault(key.replace("-", "_"), text)) != text:
            raise _repeated(f"{flag} {key}", (earlier, text))
    return found


def for_training(given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `kinbench.run` or `kinbench.tune`, from those of its command."""
    settings = assignments("--set", given["settings"])
    parsed = {
        "settings": {key: _value(text) for key, text in settings.items()},
        "columns": assignments("--column", given["columns"]),
        "slurm": assignments("--slurm", given["slurm"]),
    }
    kept = {
        name: each for name, each in given.items() if each not in (None, ()) and name != "as_json"
    }
    return kept | parsed


def _value(text: str) -> Any:
    """Numbers and words stay text, for the method's own Config to read."""
    try:
        return json.loads(text) if text.startswith(("[", "{")) else text
    except ValueError:
        return text
