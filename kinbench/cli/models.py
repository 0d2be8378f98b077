from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import kinbench
from kinbench.cli import options
from kinbench.cli.output import print_line


def pairs(
    context: Context,
    protocol: options.Protocol,
    out: Annotated[Path, Option(metavar="DIR", help="Where pairs.csv goes.")],
    faces: Annotated[bool, Option("--faces", help="Also write the aligned faces.")] = False,
    data: options.Data = None,
    backbone: options.Backbone = None,
    detector: options.Detector = None,
    align: options.Align = "auto",
    drop_missing: options.DropMissing = False,
) -> None:
    """Write the pairs that a model which runs elsewhere must score."""
    print_line(kinbench.pairs(**context.params))


def predict(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    listed: Annotated[Path, Argument(metavar="LIST", help="Pairs of images; no labels needed.")],
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write.")],
    data: Annotated[
        Path | None, Option(metavar="DIR", help="The images' folder. Default: the list's.")
    ] = None,
    format: Annotated[
        str,
        Option(metavar="auto|scores|kaggle|rfiw", help="auto is kaggle for Kaggle's own list."),
    ] = "auto",
    method: Annotated[
        str | None, Option(metavar="M", help="The run's method, if it came from a file.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME_OR_PATH", help="The run's backbone, if it has moved.")
    ] = None,
    detector: options.Detector = None,
    fold: Annotated[int, Option(metavar="N", help="Which fold's model, counting from 0.")] = 0,
    device: options.Device = "auto",
    columns: options.Columns = None,
) -> None:
    """Score a list of pairs with a trained run."""
    kinbench.predict(
        run,
        listed,
        out,
        data=data,
        format=format,
        columns=options.assignments("--column", columns),
        method=method,
        backbone=backbone,
        detector=detector,
        fold=fold,
        device=device,
    )
    from kinbench.api.predict import WARNING

    print_line(out)
    print_line(WARNING)
