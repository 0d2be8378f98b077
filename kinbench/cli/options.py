"""Options that several commands share."""

from collections.abc import Iterable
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
Align = Annotated[
    str,
    Option(metavar="auto|always|never", help="auto aligns every face that is not aligned already."),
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
