from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import kinbench
from kinbench.cli import options
from kinbench.cli.output import print_json
from kinbench.report.table import Table, print_tables


def tune(
    context: Context,
    method: Annotated[str, Option(metavar="M", help="A name or file.py:Class.")],
    protocol: options.Protocol = "demo",
    trials: Annotated[int, Option(metavar="N", help="How many settings to try in all.")] = 8,
    data: options.Data = None,
    backbone: options.Backbone = None,
    budget: options.Budget = None,
    seed: Annotated[int, Option(metavar="N", help="Of the search and of every trial.")] = 0,
    settings: options.Settings = None,
    device: options.Device = "auto",
    out: options.Out = Path("runs"),
    as_json: options.Json = False,
    channels: options.Channels = None,
    scaling: options.Scaling = None,
    detector: options.Detector = None,
    align: options.Align = "auto",
    drop_missing: options.DropMissing = False,
    columns: options.Columns = None,
    precision: options.Precision = "auto",
    compile: options.Compile = None,
    save_memory: options.SaveMemory = False,
    checkpoint_seconds: options.CheckpointSeconds = 120,
    executor: options.Executor = "inline",
    slurm: options.Slurm = None,
) -> None:
    """Search for a method's best settings, on validation pairs only."""
    arguments: dict[str, Any] = options.for_training(context.params)
    study = kinbench.tune(**arguments)
    if as_json:
        print_json(study.model_dump(mode="json", exclude={"spec", "seen"}))
        return
    from kinbench.report.summary import percent
    from kinbench.result import standing

    spec, names = study.spec, list(study.trials[0].settings)
    mark = standing(spec.synthetic, spec.official_lists).upper()
    title = f"{spec.name} on {spec.protocol_name} · {mark} · {spec.backbone_name}"
    table = Table(title, ["Trial", *names, "AUC", "Seconds", "State"])
    for trial in study.trials:
        values = (str(trial.settings[name]) for name in names)
        state = "best" if trial == study.best else trial.state
        figures = percent(trial.validation), f"{trial.seconds:.0f}"
        table.rows.append([str(trial.number), *values, *figures, state])
    table.notes = [
        "AUC in the controlled view of the validation pairs, in percent. Trial 0 has the defaults.",
        f"To test the best settings: {study.command}",
    ]
    print_tables([table])
