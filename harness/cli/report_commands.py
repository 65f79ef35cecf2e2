"""The commands that read report directories."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.parameters import AsJson, Workdir


def redraw_reports(
    directories: Annotated[
        list[Path] | None, Argument(help="Report directories. The default is all in reports/.")
    ] = None,
    workdir: Workdir = Path(),
    include_audio: Annotated[
        bool | None,
        Option(
            "--audio/--no-audio",
            help="Whether the page may play the worst utterances. Each report keeps the setting.",
        ),
    ] = None,
) -> None:
    """Redraw reports from their saved tables."""
    from harness.api import reporting

    for page_path in reporting.redraw_reports(directories or [], workdir, include_audio):
        print(page_path)


def select_system(
    report_directory: Annotated[Path, Argument(help="A directory such as reports/quickstart.")],
    max_delay_ms: Annotated[float | None, Option(help="Limit on the median word delay.")] = None,
    max_rtf: Annotated[float | None, Option(help="Limit on the real-time factor.")] = None,
    study: Annotated[str | None, Option(help="The default is the report's headline.")] = None,
    corpus: Annotated[str | None, Option(help="The default is the study's first.")] = None,
    test_set: Annotated[str | None, Option(help="The default is the corpus's first.")] = None,
    as_json: AsJson = False,
) -> None:
    """Name the best system within limits on delay and real-time factor."""
    from harness.api.reporting import select_from_report
    from harness.report.caveats import list_disclosures
    from harness.report.selection import describe_selection, serialize_system

    selection, comparison = select_from_report(
        report_directory, max_delay_ms, max_rtf, study, corpus, test_set
    )
    best = serialize_system(selection.best, comparison) if selection.best else None
    if as_json:
        tied = [serialize_system(system, comparison) for system in selection.tied]
        print(json.dumps({"best": best, "tied": tied}, ensure_ascii=False))
        return
    print(f"Study {comparison.study}, on {comparison.label}.")
    print(describe_selection(selection, comparison), *list_disclosures(comparison), sep="\n")
    if comparison.baselines:
        print("Baselines do not compete with trained systems. The report compares them.")
    if best and best["model"]:
        print(f"Model: {best['model']}")
