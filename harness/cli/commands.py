"""The command table. Each command imports its libraries itself, so `--help` starts quickly."""

from typing import Annotated

import typer
from typer import Option

from harness.cli import (
    dashboard_command,
    data_command,
    model_commands,
    report_commands,
    run_commands,
    score_command,
    workdir_commands,
)
from harness.version import VERSION

app = typer.Typer(
    help="Compare speech recognition architectures under equal budgets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


app.command("run")(run_commands.run_benchmark)

app.command("plan")(run_commands.show_plan)

app.command("data")(data_command.describe_data)

app.command("report")(report_commands.redraw_reports)
app.command("select")(report_commands.select_system)

app.command("dashboard")(dashboard_command.dashboard)

app.command("transcribe")(model_commands.transcribe)
app.command("evaluate")(model_commands.evaluate)

app.command("score")(score_command.score)

app.command("status")(workdir_commands.show_status)
app.command("clean")(workdir_commands.delete_unused_files)
