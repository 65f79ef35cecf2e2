"""Find, create and supersede the harness's runs in one experiment, preserving users' edits."""

import getpass
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag, ViewType

from harness.tracking.descriptions import NOTE_TAG, extract_user_text, merge_description

# A key names what a run shows, such as a study's trial. A version tells apart the runs of one key,
# such as two trainings with equal settings. A trial's version is its start time.
KEY_TAG = "harness.key"
VERSION_TAG = "harness.started"
OWNER_TAG = "harness.owner"
STATE_TAG = "harness.state"  # a hash of what was logged, set once logging is complete
GENERATED_NAME_TAG = "harness.name"
GENERATED_TAGS_TAG = "harness.tags"
NAME_TAG = "mlflow.runName"
PARENT_RUN_TAG = "mlflow.parentRunId"
MAX_NAME_LENGTH = 250
MAX_TAG_LENGTH = 8000


def iterate_runs(client: MlflowClient, experiment_id: str) -> Iterator[Run]:
    """Yield the experiment's active and deleted runs."""
    page_token = None
    while True:
        page = client.search_runs([experiment_id], "", ViewType.ALL, 1000, None, page_token)
        yield from page
        if not (page_token := page.token):
            return


def build_tags(tags: Mapping[str, str]) -> list[RunTag]:
    return [RunTag(key, value[:MAX_TAG_LENGTH]) for key, value in tags.items()]


def is_active(run: Run) -> bool:
    return bool(run.info.lifecycle_stage == "active")


def build_updated_tags(
    run: Run, name: str, description: str, tags: Mapping[str, str]
) -> list[RunTag]:
    """Return `tags` with the run's name and description, keeping a user's name and notes."""
    current = run.data.tags
    generated_keys = {*current.get(GENERATED_TAGS_TAG, KEY_TAG).split(","), *tags}
    updated = {
        **tags,
        NOTE_TAG: merge_description(description, current.get(NOTE_TAG, ""), MAX_TAG_LENGTH),
        GENERATED_NAME_TAG: name[:MAX_NAME_LENGTH],
        GENERATED_TAGS_TAG: ",".join(sorted(generated_keys)),
    }
    if current.get(NAME_TAG) == current.get(GENERATED_NAME_TAG):
        updated[NAME_TAG] = name[:MAX_NAME_LENGTH]
    return build_tags(updated)


class RunIndex:
    """The runs of one experiment by key.

    Args:
        client: The client of the store.
        experiment_id: The experiment.
        owner_id: The workdir that logs.
        is_shared: Whether other workdirs may log to this store. Their runs are never superseded.
    """

    def __init__(
        self, client: MlflowClient, experiment_id: str, owner_id: str, is_shared: bool
    ) -> None:
        self.client = client
        self.experiment_id = experiment_id
        self.owner_id = owner_id
        self.is_shared = is_shared
        self._runs: dict[str, dict[str, Run]] = defaultdict(dict)  # by key, then by run id
        for run in iterate_runs(client, experiment_id):
            if key := run.data.tags.get(KEY_TAG):
                self._runs[key][run.info.run_id] = run
        if not is_shared:
            self._upgrade_v1_runs()

    def get_keys(self) -> list[str]:
        return list(self._runs)

    def ensure_run(self, key: str, version: str, name: str, start_time_ms: int | None) -> Run:
        """Return the run of `key` and `version`, and supersede this workdir's other versions.

        A run that a user deleted is returned as it is, so that it is not created again.
        """
        matches = [
            run for run in self._runs[key].values() if run.data.tags.get(VERSION_TAG) == version
        ]
        if matches:
            run = max(matches, key=is_active)
            self._upgrade_v1_trial_run(run)
        else:
            name = name[:MAX_NAME_LENGTH]
            tags = {KEY_TAG: key, VERSION_TAG: version, OWNER_TAG: self.owner_id}
            tags |= {GENERATED_NAME_TAG: name, GENERATED_TAGS_TAG: KEY_TAG}
            with suppress(KeyError, OSError):  # A container's user id may have no name.
                tags["mlflow.user"] = getpass.getuser()
            run = self.client.create_run(self.experiment_id, start_time_ms, tags, name)
            self._runs[key][run.info.run_id] = run
        self.supersede_runs(key, except_run_id=run.info.run_id)
        return run

    def refresh_run(self, run: Run) -> Run:
        """Read `run` again: a user may have edited or deleted it since it was indexed."""
        current = self.client.get_run(run.info.run_id)
        self._runs[run.data.tags[KEY_TAG]][run.info.run_id] = current
        return current

    def supersede_runs(self, key: str, except_run_id: str | None = None) -> None:
        """Mark this workdir's runs of `key` as superseded, and delete those without user edits."""
        for run_id, run in list(self._runs[key].items()):
            is_owned = not self.is_shared or run.data.tags.get(OWNER_TAG) == self.owner_id
            if run_id == except_run_id or not is_owned:
                continue
            if is_active(run) and is_active(current := self.client.get_run(run_id)):
                tags = {"status": "superseded"}
                tags[NAME_TAG] = f"[superseded] {current.info.run_name}"[:MAX_NAME_LENGTH]
                self.client.log_batch(run_id, tags=build_tags(tags))
                self.client.delete_tag(run_id, KEY_TAG)
                if not _has_user_edits(current):
                    self.client.delete_run(run_id)
                del self._runs[key][run_id]

    def _upgrade_v1_runs(self) -> None:
        """Flatten a store of release 0.2, which nested each trial in a run for its study."""
        runs = [run for runs in self._runs.values() for run in runs.values() if is_active(run)]
        for run in runs:
            self._upgrade_v1_trial_run(run)
        for run in runs:
            if VERSION_TAG not in run.data.tags and not self._has_logged_data(run):
                self.supersede_runs(run.data.tags[KEY_TAG])

    def _upgrade_v1_trial_run(self, run: Run) -> None:
        tags = run.data.tags
        if is_active(run) and PARENT_RUN_TAG in tags and GENERATED_NAME_TAG not in tags:
            family = re.escape(run.data.params.get("family", ""))
            if re.fullmatch(rf"{family} (.* )?(seed \d+|tuning)", run.info.run_name):
                self.client.set_tag(run.info.run_id, GENERATED_NAME_TAG, run.info.run_name)
            self.client.delete_tag(run.info.run_id, PARENT_RUN_TAG)
            del tags[PARENT_RUN_TAG]

    def _has_logged_data(self, run: Run) -> bool:
        data = run.data
        return bool(data.metrics or data.params or self.client.list_artifacts(run.info.run_id))


def _has_user_edits(run: Run) -> bool:
    """The defaults describe a study's run of release 0.2, which was named by its key."""
    tags = run.data.tags
    generated_keys = tags.get(GENERATED_TAGS_TAG, "study").split(",")
    return (
        bool(extract_user_text(tags.get(NOTE_TAG, "")))
        or tags.get(NAME_TAG) != tags.get(GENERATED_NAME_TAG, tags.get(KEY_TAG))
        or any(
            key not in generated_keys and not key.startswith(("mlflow.", "harness."))
            for key in tags
        )
    )
