"""Log a trial as a run, with its settings, curves, results, transcripts and model."""

import io
import json
import tempfile
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities import Metric, Param, Run
from ruamel.yaml import YAML

from harness.report.names import format_interval, get_family_name
from harness.results import UTTERANCES_FILE, TrialResult
from harness.storage import compute_hash
from harness.tracking.descriptions import build_run_route, escape_markdown
from harness.tracking.metrics import (
    build_curve_metrics,
    build_dataset_input,
    build_result_metrics,
    flatten_values,
    get_point_time_ms,
)
from harness.tracking.model_artifact import save_pyfunc_model
from harness.tracking.run_index import (
    STATE_TAG,
    RunIndex,
    build_updated_tags,
    is_active,
)

POINT_COUNT_TAG = "harness.points"
TABLES_TAG = "mlflow.loggedArtifacts"
MODEL_ARTIFACT = "model"
TRANSCRIPTS_ARTIFACT = "transcripts.json"
SETTINGS_ARTIFACT = "experiment.yaml"
NAME_PREFIXES = {"not_converged": "[not converged] ", "failed": "[failed] "}
# MLflow has no status for a run that did not converge, and FINISHED would show a green check mark.
RUN_STATUSES = {"ok": "FINISHED", "not_converged": "FAILED", "failed": "FAILED"}


def log_trial(index: RunIndex, trial: TrialResult, workdir: Path) -> str:
    """Bring the trial's run up to date, and return its id. Repeating a call adds nothing."""
    start_time = trial.details.get("started")
    name = format_run_name(trial)
    run = index.ensure_run(
        key=f"{trial.study}/{trial.trial}",
        version=str(start_time or index.owner_id),
        name=name,
        start_time_ms=int(1000 * start_time) if start_time else None,
    )
    run_id = str(run.info.run_id)
    model_path = _find_model(trial, workdir)
    description = _build_description(trial, index.experiment_id, run_id, model_path is not None)
    state = compute_hash(name, description, len(trial.curve), trial.results)[:16]
    if not is_active(run) or run.data.tags.get(STATE_TAG) == state:
        return run_id
    if is_active(run := index.refresh_run(run)):
        _log_values(index, run, trial, name, description)
        if trial.results:
            status = RUN_STATUSES[_get_status(trial)]
            index.client.set_terminated(run_id, status, _get_end_time_ms(trial))
            _log_artifacts(index, run_id, trial, model_path)
        elif run.info.status != "RUNNING":
            index.client.update_run(run_id, "RUNNING")
        index.client.set_tag(run_id, STATE_TAG, state)
        run.data.tags[STATE_TAG] = state
    return run_id


def format_run_name(trial: TrialResult) -> str:
    """Return, for example, "downsampling: CTC, encoder.downsampling=16, seed 0"."""
    settings = trial.details["settings"]
    family = settings["family"]
    parts = [get_family_name(family), *format_factors(family, trial.factors)]
    if trial.is_tuning:
        parts += ["tuning", *format_factors("training", trial.details["tuning"])]
    elif not any(row.get("baseline") for row in trial.results):
        parts.append(f"seed {settings['seeds'][0]}")
    return f"{NAME_PREFIXES.get(_get_status(trial), '')}{trial.study}: {', '.join(parts)}"


def format_factors(section: str, factors: dict[str, Any]) -> list[str]:
    """Return `field=value` for each factor that applies, without the prefix `section`."""
    return [
        f"{name.removeprefix(f'{section}.')}="
        + (f"{value:g}" if isinstance(value, float) else _format_value(value))
        for name, value in factors.items()
        if value is not None
    ]


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _get_status(trial: TrialResult) -> str:
    return str(trial.results[0]["status"]) if trial.results else "running"


def _get_end_time_ms(trial: TrialResult) -> int | None:
    return get_point_time_ms(trial, trial.curve[-1]) if trial.curve else None


def _find_model(trial: TrialResult, workdir: Path) -> Path | None:
    """Accept only the workdir's own files: a report may come from elsewhere."""
    if trial.is_tuning or not trial.results or not trial.results[0].get("model"):
        return None
    path = workdir / trial.results[0]["model"]
    is_in_workdir = path.resolve().is_relative_to((workdir / "runs" / "trials").resolve())
    return path if is_in_workdir and path.is_file() else None


def _build_description(trial: TrialResult, experiment_id: str, run_id: str, has_model: bool) -> str:
    if not trial.results:
        return "The trial has not finished."
    row: dict[str, Any] = dict(trial.results[0])
    if row["status"] == "failed":
        return f"The trial failed: {escape_markdown(row['error'][:1000])}"
    paragraphs = []
    if row["status"] == "not_converged":
        paragraphs.append("The trial did not converge, so the report does not rank it.")
    metric = trial.details["corpus"]["lead_metric"]
    if trial.details["scored"] == "words" and row.get(f"{metric}_low") is not None:
        interval = format_interval(row[f"{metric}_low"], row[f"{metric}_high"])
        paragraphs.append(
            f"{metric.upper()} {row[metric]:.1f}% (95% interval {interval}) on "
            f"{escape_markdown(row['test_set'])}."
        )
    if trial.utterances is not None:
        route = build_run_route(experiment_id, run_id, TRANSCRIPTS_ARTIFACT)
        paragraphs.append(f"[Transcripts]({route}), with the most errors first.")
    if has_model:
        paragraphs.append(f'`mlflow.pyfunc.load_model("runs:/{run_id}/{MODEL_ARTIFACT}")`')
    return "\n\n".join(paragraphs)


def _log_values(index: RunIndex, run: Run, trial: TrialResult, name: str, description: str) -> None:
    """Log the parameters, metrics, tags and dataset that `run` lacks."""
    settings = trial.details["settings"]
    params = [Param(*item) for item in flatten_values(settings) if item[0] not in run.data.params]
    point_count = int(run.data.tags.get(POINT_COUNT_TAG, 0))
    now_ms = int(1000 * time.time())
    metrics = build_curve_metrics(trial, point_count) + [
        Metric(key, value, now_ms, 0)
        for key, value in build_result_metrics(trial).items()
        if run.data.metrics.get(key) != value
    ]
    row: dict[str, Any] = dict(trial.results[0]) if trial.results else {}
    tags = {
        "kind": "tuning" if trial.is_tuning else "trial",
        "study": trial.study,
        "trial": trial.trial,
        "family": settings["family"],
        "status": _get_status(trial),
        "fingerprint": trial.details["corpus"]["fingerprint"],
        **{column: row.get(column) for column in ("aids", "streaming", "baseline", "error")},
        **trial.details.get("environment", {}),
        POINT_COUNT_TAG: max(point_count, len(trial.curve)),
    }
    if trial.utterances is not None and TABLES_TAG not in run.data.tags:
        # The tag that `log_table` sets. That call appends to an existing file, so it cannot repeat.
        tags[TABLES_TAG] = json.dumps([{"path": TRANSCRIPTS_ARTIFACT, "type": "table"}])
    run_tags = build_updated_tags(run, name, description, dict(flatten_values(tags)))
    index.client.log_batch(run.info.run_id, metrics, params, run_tags)
    if "error" in run.data.tags and not row.get("error"):
        index.client.delete_tag(run.info.run_id, "error")
    if not (run.inputs and run.inputs.dataset_inputs):
        index.client.log_inputs(run.info.run_id, [build_dataset_input(trial)])


def _log_artifacts(
    index: RunIndex, run_id: str, trial: TrialResult, model_path: Path | None
) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        sections = [json.dumps({name: value}) for name, value in trial.details["settings"].items()]
        (directory / SETTINGS_ARTIFACT).write_bytes(b"".join(map(_convert_json_to_yaml, sections)))
        if trial.utterances is not None:
            trial.utterances.to_parquet(directory / UTTERANCES_FILE, index=False)
            table = _build_transcript_table(trial.utterances)
            table.to_json(directory / TRANSCRIPTS_ARTIFACT, orient="split", index=False)
        if model_path:
            save_pyfunc_model(model_path, trial.details["settings"], directory / MODEL_ARTIFACT)
        index.client.log_artifacts(run_id, temporary)


@lru_cache(maxsize=1024)
def _convert_json_to_yaml(section: str) -> bytes:
    """Cached, because the YAML emitter is slow and trials share most sections."""
    YAML().dump(json.loads(section), buffer := io.BytesIO())
    return buffer.getvalue()


def _build_transcript_table(utterances: pd.DataFrame) -> pd.DataFrame:
    edit_counts = utterances.filter(["substitutions", "deletions", "insertions"])
    table = utterances.assign(errors=edit_counts.sum(axis=1).astype(int))
    varying = [
        name for name in table.filter(["test_set", "condition"]) if table[name].nunique() > 1
    ]
    columns = ["reference", "hypothesis", "errors", "id", "speaker", *varying]
    return table.sort_values("errors", ascending=False, kind="stable")[columns]
