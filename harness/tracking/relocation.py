"""Rebuild the experiments of a local store after its workdir was moved or copied.

MLflow stores absolute artifact locations and has no call that updates them. So each experiment is
recreated at the new location, and its runs are copied with everything that users added. The
original is kept as a deleted experiment. Every step can be repeated after an interruption.
"""

import logging
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Param, Run

from harness.tracking.run_index import PARENT_RUN_TAG, build_tags, iterate_runs

logger = logging.getLogger(__name__)

SOURCE_RUN_TAG = "harness.copied_from"
COPY_COMPLETE_TAG = "harness.copy_complete"


def relocate_experiments(client: MlflowClient, artifact_directory: Path) -> None:
    """Recreate each experiment whose artifact location is another workdir's."""
    suffix = "/".join(["", *artifact_directory.parts[-2:]])
    for experiment in client.search_experiments():
        location = experiment.artifact_location
        is_workdir_location = location.startswith("file:") and location.endswith(suffix)
        if is_workdir_location and location != artifact_directory.as_uri():
            _relocate_experiment(client, experiment, artifact_directory)


def _relocate_experiment(
    client: MlflowClient, source: Experiment, artifact_directory: Path
) -> None:
    name_suffix = f" (before move {source.experiment_id})"
    name = source.name.removesuffix(name_suffix)
    logger.info(f"The workdir has moved: rebuilding the MLflow experiment {name}.")
    client.rename_experiment(source.experiment_id, name + name_suffix)
    if target := client.get_experiment_by_name(name):
        target_id = target.experiment_id
    else:
        target_id = client.create_experiment(name, artifact_directory.as_uri(), source.tags)
    copies = {run.data.tags.get(SOURCE_RUN_TAG): run for run in iterate_runs(client, target_id)}
    runs = list(iterate_runs(client, source.experiment_id))
    for run in runs:
        if run.info.run_id not in copies:
            tags = {SOURCE_RUN_TAG: run.info.run_id}
            copies[run.info.run_id] = client.create_run(target_id, run.info.start_time, tags)
    new_run_ids = {source_id: copy.info.run_id for source_id, copy in copies.items()}
    for run in runs:
        copy = copies[run.info.run_id]
        if copy.data.tags.get(COPY_COMPLETE_TAG) != run.info.run_id:
            _copy_run(client, run, copy.info.run_id, new_run_ids)
        if run.info.lifecycle_stage == "deleted" and copy.info.lifecycle_stage == "active":
            client.delete_run(copy.info.run_id)
        if (run_directory := artifact_directory / run.info.run_id).is_dir():
            run_directory.rename(artifact_directory / copy.info.run_id)
    client.delete_experiment(source.experiment_id)


def _copy_run(
    client: MlflowClient, run: Run, target_id: str, new_run_ids: dict[str | None, str]
) -> None:
    tags = dict(run.data.tags) | {SOURCE_RUN_TAG: run.info.run_id}
    if parent_id := tags.get(PARENT_RUN_TAG):
        tags[PARENT_RUN_TAG] = new_run_ids.get(parent_id, parent_id)
    metrics = [
        metric
        for key in run.data.metrics
        for metric in client.get_metric_history(run.info.run_id, key)
    ]
    params = [Param(key, value) for key, value in run.data.params.items()]
    client.log_batch(target_id, metrics, params, build_tags(tags))
    client.log_inputs(target_id, run.inputs.dataset_inputs if run.inputs else [])
    if run.info.end_time:
        client.set_terminated(target_id, run.info.status, run.info.end_time)
    client.set_tag(target_id, COPY_COMPLETE_TAG, run.info.run_id)
