"""Combine the results of a run with the earlier content of its report."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.errors import InputError
from harness.experiment.collect import collect_trial_result
from harness.experiment.config.loader import Experiment, SettingsLayer
from harness.experiment.config.sweep import SweepPoint, expand_sweep
from harness.experiment.planning.planner import Planner
from harness.experiment.planning.tuning import plan_trials
from harness.experiment.report_directory import (
    ReportOwner,
    archive_report,
    compute_corpus_ids,
    compute_experiment_ids,
    get_next_history_directory,
    has_edited_files,
    select_report_directory,
    write_owner,
)
from harness.results import ExperimentResults, TrialResult
from harness.storage import compute_hash

logger = logging.getLogger(__name__)


class ReportUpdate:
    """The report of a run of `points`. The caller must hold the lock of the planner's workdir.

    Attributes:
        directory: The report directory, under `name` if that is given.
    """

    def __init__(
        self, experiment: Experiment, points: list[SweepPoint], planner: Planner, name: str | None
    ) -> None:
        self._experiment = experiment
        self._planner = planner
        self._studies = {point.study for point in points}
        self._owner = self._create_owner(points, name or experiment.name)
        corpus_label = points[0].settings.data.label
        self.directory = select_report_directory(
            planner.workdir, self._owner, corpus_label, is_name_explicit=name is not None
        )
        if self.directory.name != self._owner.name:
            logger.info(
                "reports/%s is not this run's to replace, so its report is reports/%s.",
                self._owner.name,
                self.directory.name,
            )
        self._earlier_owner = ReportOwner.load(self.directory) or self._owner

    def save_tables(self, entries: list[TrialResult]) -> tuple[Path, ExperimentResults]:
        """Write `entries` with the current rows of the other studies.

        Returns:
            The directory that was written, and its results. It is in the report's history
            if all `entries` failed and would have replaced earlier results.
        """
        earlier_entries = self._load_earlier_entries()
        results = self._merge_entries(entries, earlier_entries)
        loses_results = not _hash_results(earlier_entries or []) <= _hash_results(results.entries)
        if loses_results and all(entry.has_failed for entry in entries):
            logger.info("All trials failed, so the earlier report stays as it is.")
            directory = get_next_history_directory(self.directory, "-failed")
            results = replace(results, entries=entries)
            results.save(directory)
            return directory, results
        if loses_results or has_edited_files(self.directory, self._earlier_owner):
            copy = archive_report(self.directory).relative_to(self._planner.workdir)
            logger.info("The earlier version of the report is kept in %s.", copy)
        overrides = {
            entry.study: self._experiment.overrides
            if entry.study in self._studies
            else self._earlier_owner.overrides[entry.study]
            for entry in results.entries
        }
        owner = replace(self._owner, overrides=overrides)
        write_owner(self.directory, owner)  # first, so that an interrupted write stays owned
        results.save(self.directory)
        write_owner(self.directory, owner)
        return self.directory, results

    def _create_owner(self, points: list[SweepPoint], name: str) -> ReportOwner:
        workdir = self._planner.workdir
        fingerprints = {self._planner.get_corpus(point.settings).fingerprint for point in points}
        with suppress(InputError):  # the command line may not suit the other studies
            points = expand_sweep(self._experiment)
        return ReportOwner(
            name,
            compute_experiment_ids(self._experiment.path, workdir),
            compute_corpus_ids([point.settings.data for point in points], fingerprints, workdir),
        )

    def _load_earlier_entries(self) -> list[TrialResult] | None:
        try:
            return ExperimentResults.load(self.directory).entries
        except InputError:  # there is no report yet, or its tables are damaged
            return None

    def _merge_entries(
        self, entries: list[TrialResult], earlier_entries: list[TrialResult] | None
    ) -> ExperimentResults:
        merged = []
        for study in self._experiment.studies:
            if study in self._studies:
                merged += [entry for entry in entries if entry.study == study]
            elif study in self._earlier_owner.overrides:
                merged += self._find_current_entries(study, earlier_entries)
        return ExperimentResults(self.directory.name, merged)

    def _find_current_entries(
        self, study: str, earlier_entries: list[TrialResult] | None
    ) -> list[TrialResult]:
        """The earlier entries of `study` that its earlier command would still produce.

        The corpus settings are those of this run, so that all rows have the same test sets.
        """
        overrides = {
            **_select_fields(self._earlier_owner.overrides[study], is_corpus_field=False),
            **_select_fields(self._experiment.overrides, is_corpus_field=True),
        }
        try:
            points = expand_sweep(replace(self._experiment, overrides=overrides), [study])
            trials = {trial.name: trial for trial in plan_trials(points, self._planner)}
        except InputError:
            trials = {}
        if earlier_entries is None:
            return [collect_trial_result(trial) for trial in trials.values() if trial.is_done]
        entries = [entry for entry in earlier_entries if entry.study == study]
        current_entries = [entry for entry in entries if entry.trial in trials]
        if stale_count := len(entries) - len(current_entries):
            logger.info(
                "The study %s has changed, or its data has, so %d of its trials leave the report. "
                "Run it again with --study %s.",
                *(study, stale_count, study),
            )
        return current_entries


def _select_fields(layer: SettingsLayer, is_corpus_field: bool) -> SettingsLayer:
    return {
        field: value
        for field, value in layer.items()
        if (field.split(".")[0] == "data" and field != "data.train_hours") == is_corpus_field
    }


def _hash_results(entries: list[TrialResult]) -> set[str]:
    return {
        compute_hash(entry.study, entry.trial, entry.results)
        for entry in entries
        if not entry.has_failed
    }
