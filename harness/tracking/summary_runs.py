"""Log a run for each system, with its means over seeds.

MLflow lists the 100 newest runs, and nests only those that it has loaded. So no run is nested, and
these runs are created after the trials, in the order in which they should appear.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mlflow.entities import Metric, Run

from harness.report.comparison import Comparison
from harness.report.names import format_count, format_number
from harness.report.systems import System, sort_by_test_error
from harness.results import TrialResult
from harness.storage import compute_hash
from harness.tracking.descriptions import (
    build_run_route,
    escape_markdown,
)
from harness.tracking.metrics import build_dataset_input, build_key
from harness.tracking.run_index import STATE_TAG, RunIndex, build_updated_tags, is_active
from harness.tracking.trial_runs import TRANSCRIPTS_ARTIFACT, format_factors, format_run_name

MEAN_COLUMNS = ("dev_wer", "dev_cer", "delay_p50_ms", "delay_p90_ms", "rtf", "parameters")
MAX_LINKED_TRIALS = 15

RunIds = Mapping[tuple[str, str], str]  # by study and trial


@dataclass(frozen=True)
class SummaryRow:
    """The content of one summary run. `trial` provides its dataset."""

    name: str
    description: str
    tags: dict[str, str]
    trial: TrialResult
    metrics: dict[str, float] = field(default_factory=dict)
    status: str = "FINISHED"
    artifacts: dict[Path, Path] = field(default_factory=dict)  # source files by artifact path


def log_system_runs(
    index: RunIndex, comparisons: list[Comparison], report_name: str, run_ids: RunIds
) -> tuple[str, int]:
    """Bring the systems' runs up to date.

    A run's start time cannot be updated, so all are replaced when any result or trial run changes.

    Returns:
        The runs' version, and a start time in milliseconds that sorts above theirs.
    """
    rows = list(_build_system_rows(comparisons, index.experiment_id, run_ids))
    contents = [(row.name, row.description, row.metrics) for row in rows]
    version = compute_hash(contents, sorted(run_ids.values()))[:16]
    key_prefix = f"summary:{report_name}:"
    keys = [f"{key_prefix}{row_index}" for row_index in range(len(rows))]
    top_time_ms = int(1000 * time.time()) + len(rows) + 1
    for row_index, (key, row) in enumerate(zip(keys, rows, strict=True)):
        run = index.ensure_run(key, version, row.name, top_time_ms - 1 - row_index)
        log_summary_row(index, run, row)
    for key in index.get_keys():
        if key.startswith(key_prefix) and key not in keys:
            index.supersede_runs(key)
    return version, top_time_ms


def log_summary_row(index: RunIndex, run: Run, row: SummaryRow) -> None:
    """Log `row` to `run`, unless it is logged already or a user deleted the run."""
    state = compute_hash(row.description)[:16]
    if run.data.tags.get(STATE_TAG) == state or not is_active(run := index.refresh_run(run)):
        return
    run_id = run.info.run_id
    metrics = [Metric(name, value, run.info.start_time, 0) for name, value in row.metrics.items()]
    tags = build_updated_tags(run, row.name, row.description, row.tags)
    index.client.log_batch(run_id, metrics, tags=tags)
    index.client.log_inputs(run_id, [build_dataset_input(row.trial)])
    index.client.set_terminated(run_id, row.status, run.info.start_time)
    if row.artifacts:
        with tempfile.TemporaryDirectory() as directory:
            for artifact_path, source_path in row.artifacts.items():
                (directory / artifact_path).parent.mkdir(exist_ok=True)
                shutil.copyfile(source_path, directory / artifact_path)
            index.client.log_artifacts(run_id, directory)
    index.client.set_tag(run_id, STATE_TAG, state)
    run.data.tags[STATE_TAG] = state


def _build_system_rows(
    comparisons: list[Comparison], experiment_id: str, run_ids: RunIds
) -> Iterator[SummaryRow]:
    """Outside the headline study, a trained system with one seed has only its trial's run."""
    for comparison in comparisons:
        is_headline = comparison.study == comparisons[0].study
        has_many_test_sets = sum(other.study == comparison.study for other in comparisons) > 1
        for system in sort_by_test_error(comparison.systems):
            if is_headline or system.is_baseline or len(system.runs) > 1:
                description = _describe_system(comparison, system, experiment_id, run_ids)
                yield _build_system_row(comparison, system, has_many_test_sets, description)


def _build_system_row(
    comparison: Comparison, system: System, includes_test_set: bool, description: str
) -> SummaryRow:
    tags = {"kind": "summary", "study": comparison.study, "family": system.family}
    tags |= {"test_set": comparison.test_set, "status": system.flag or "ok"}
    return SummaryRow(
        name=_format_row_name(comparison, system, includes_test_set),
        description=description,
        tags=tags,
        trial=system.runs[0].entry,
        metrics=_build_system_metrics(system) if system.scored_runs else {},
        status="FINISHED" if system.converged_runs else "FAILED",
    )


def _format_row_name(comparison: Comparison, system: System, includes_test_set: bool) -> str:
    """Start with the error rate: MLflow's default view shows 20 characters and no metric."""
    parts = [system.name, *format_factors(system.family, system.factors)]
    title = ", ".join([*parts, comparison.label] if includes_test_set else parts)
    if not system.scored_runs:
        return f"[failed] {title} ({comparison.study})"
    details = [comparison.study if system.is_baseline else f"{comparison.study} mean"]
    details.append("–".join(format_number(bound, 1) for bound in system.interval))
    if system.delay_ms is not None:
        details.append(f"{format_number(system.delay_ms)} ms")
    name = f"{system.error_rate:.1f}% {comparison.metric_name}: {title} ({', '.join(details)})"
    return name if system.converged_runs else f"[not converged] {name}"


def _build_system_metrics(system: System) -> dict[str, float]:
    means = {column: system.compute_mean(column) for column in MEAN_COLUMNS}
    metrics = {column: mean for column, mean in means.items() if mean is not None}
    metrics["seeds"] = len(system.scored_runs)
    for condition, variant in [("", system), *system.other_conditions.items()]:
        if variant.scored_runs:
            values = (variant.error_rate, *variant.interval)
            for suffix, value in zip(("", "_low", "_high"), values, strict=True):
                metrics[build_key(condition, system.metric + suffix)] = float(value)
    return metrics


def _describe_system(
    comparison: Comparison, system: System, experiment_id: str, run_ids: RunIds
) -> str:
    heading = f"{system.label} on {comparison.label}"
    if system.scored_runs and not system.is_baseline:
        heading += f": the mean of {format_count(len(system.scored_runs), 'seed')}"
    lines = [escape_markdown(f"{heading}{f' ({system.flag})' if system.flag else ''}."), ""]
    for run in system.runs[:MAX_LINKED_TRIALS]:
        if run_id := run_ids.get((run.entry.study, run.entry.trial)):
            name = escape_markdown(format_run_name(run.entry))
            line = f"- [{name}]({build_run_route(experiment_id, run_id)})"
            if (error_rate := run.result.get(system.metric)) is not None:
                route = build_run_route(experiment_id, run_id, TRANSCRIPTS_ARTIFACT)
                line += f": {comparison.metric_name} {error_rate:.1f}%, [transcripts]({route})"
            lines.append(line)
    return "\n".join(lines)
