"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


class ExecutorType(StrEnum):
    local = "local"
    slurm = "slurm"


Experiment = Annotated[str, Argument(help="A shipped name, such as quickstart, or a YAML file.")]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="KEY=VALUE", help="Any field, such as budget.epochs=5 or 'family=[ctc,las]'."),
]
Model = Annotated[Path, Argument(help="A path from the model column of results.csv.")]
Studies = Annotated[list[str] | None, Option("--study", help="Only this study. Repeat for more.")]
Workdir = Annotated[
    Path, Option(help="The directory that contains runs/ and reports/.", file_okay=False)
]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]
OwnFamily = Annotated[
    str | None, Option(help="Allow the model to import this module:Class of yours.")
]
