"""The `status` and `clean` commands."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from harness.cli.parameters import AsJson, Workdir

if TYPE_CHECKING:
    from harness.api.status import TrialStatus


def show_status(workdir: Workdir = Path(), as_json: AsJson = False) -> None:
    """Show the trials that are running, done and failed, and the disk usage."""
    from rich.filesize import decimal

    from harness.api.status import get_workdir_status

    status = get_workdir_status(workdir)
    counts = status.count_states()
    total_bytes = sum(status.disk_usage.values())
    if as_json:
        print(json.dumps(counts | {"disk_bytes": total_bytes} | asdict(status)))
        return
    print(f"Trials: {', '.join(f'{count} {state}' for state, count in counts.items())}.")
    for trial in status.trials:
        if trial.state in ("running", "failed"):
            print(f"  {trial.state:8} {trial.title or trial.trial}: {_format_details(trial)}")
    sizes = ", ".join(f"{name} {decimal(size)}" for name, size in status.disk_usage.items())
    print(f"Disk: {decimal(total_bytes)} ({sizes}).")


def delete_unused_files(
    workdir: Workdir = Path(),
    should_delete: Annotated[bool, Option("--yes", help="Delete what is listed.")] = False,
) -> None:
    """List the trials and corpora that no report uses, and delete them with --yes."""
    from rich.filesize import decimal

    from harness.api.cleanup import clean_workdir

    sizes = clean_workdir(workdir, should_delete)
    for path, size in sizes.items():
        print(f"{decimal(size):>12}  {workdir / path}")
    total = decimal(sum(sizes.values()))
    if not sizes:
        print("There is nothing to delete.")
    elif should_delete:
        print(f"Deleted {total}.")
    else:
        print(f"No report uses these {total}. Add --yes to delete them.")


def _format_details(trial: "TrialStatus") -> str:
    if trial.error:
        return trial.error
    if trial.progress is None:
        return "starting or decoding"
    parts = [f"{trial.progress:.0%} trained"]
    if trial.loss is not None:
        parts.append(f"loss {trial.loss:.3g}")
    if trial.dev_wer is not None:
        parts.append(f"dev WER {trial.dev_wer:.1f}%")
    return ", ".join(parts)
