"""Systems: the runs of one configuration, pooled over seeds."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from harness.metrics.uncertainty import ErrorCounts, compute_confidence_interval
from harness.report.names import format_settings
from harness.results import TrialResult

_STATUS_DESCRIPTIONS = {"failed": "failed", "not_converged": "did not converge"}
_COUNT_COLUMNS = """id speaker substitutions deletions insertions reference_words character_errors
    reference_characters""".split()


@dataclass(frozen=True, eq=False)
class Run:
    """One trial on one test set under one condition.

    Attributes:
        entry: The trial.
        result: The row of `entry.results` for that test set and condition.
    """

    entry: TrialResult
    result: Mapping[str, Any]

    @property
    def condition(self) -> str:
        return str(self.result["condition"])

    @property
    def details(self) -> Mapping[str, Any]:
        return self.entry.details

    @property
    def curve(self) -> list[Mapping[str, Any]]:
        return list(self.entry.curve)

    @cached_property
    def utterances(self) -> pd.DataFrame:
        table = self.entry.utterances
        assert table is not None, "only failed runs have no utterances"
        is_selected = table["test_set"] == self.result["test_set"]
        is_selected &= table["condition"] == self.condition
        return table if is_selected.all() else table[is_selected]

    def get_setting(self, name: str) -> Any:
        """Return the value of the dotted field `name`, or None if the trial has no such field."""
        value = self.details["settings"]
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value


@dataclass(frozen=True, eq=False)
class System:
    """One configuration on one test set under one condition, with a run for each seed.

    Attributes:
        family: The value of the `family` field.
        name: The family's display name or, for a baseline, the name of its model or file.
        factors: The level of each factor of the study that `name` does not already give.
        metric: "wer" or "cer".
        runs: One run for each seed.
        other_conditions: The same configuration under each other test condition.
    """

    family: str
    name: str
    factors: dict[str, Any]
    metric: str
    runs: list[Run]
    other_conditions: dict[str, "System"] = field(default_factory=dict)

    @cached_property
    def converged_runs(self) -> list[Run]:
        return [run for run in self.runs if run.result["status"] == "ok"]

    @cached_property
    def finished_runs(self) -> list[Run]:
        return [run for run in self.runs if run.result["status"] != "failed"]

    @property
    def scored_runs(self) -> list[Run]:
        """The runs behind its metrics: the converged ones or, if there are none, all finished."""
        return self.converged_runs or self.finished_runs

    @cached_property
    def utterances(self) -> pd.DataFrame:
        """The rows of all scored runs."""
        return pd.concat([run.utterances for run in self.scored_runs], ignore_index=True)

    @cached_property
    def errors(self) -> ErrorCounts:
        tables = [run.utterances for run in self.scored_runs]
        return ErrorCounts.group_by_speaker(tables, self.metric)

    @cached_property
    def error_rate(self) -> float:
        """The test error in percent."""
        return self.errors.rate

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `error_rate`, over speakers and seeds."""
        return compute_confidence_interval(self.errors)

    @property
    def dev_error_rate(self) -> float | None:
        return self.compute_mean(f"dev_{self.metric}")

    @cached_property
    def delay_ms(self) -> float | None:
        """The median emission latency of a word."""
        return self.compute_mean("delay_p50_ms")

    @property
    def is_streaming(self) -> bool:
        return bool(self.runs[0].result["streaming"])

    @property
    def is_offline(self) -> bool:
        """Whether it is known not to stream, which hypotheses without emission times leave open."""
        return not self.is_streaming and (not self.is_baseline or self.delay_ms is not None)

    @property
    def is_baseline(self) -> bool:
        return bool(self.runs[0].result["baseline"])

    @property
    def has_pretrained_encoder(self) -> bool:
        return not self.is_baseline and bool(self.runs[0].result.get("pretrained_parameters"))

    @property
    def settings_text(self) -> str:
        return format_settings(self.factors, self.family)

    @property
    def label(self) -> str:
        """The name followed by the factor levels, which is unique within a study."""
        return f"{self.name} ({self.settings_text})" if self.settings_text else self.name

    @property
    def flag(self) -> str:
        """A description of the runs that failed or did not converge, or ""."""
        statuses = [run.result["status"] for run in self.runs]
        return "; ".join(
            description
            if len(statuses) == 1
            else f"{statuses.count(status)} of {len(statuses)} seeds {description}"
            for status, description in _STATUS_DESCRIPTIONS.items()
            if status in statuses
        )

    def compute_mean(self, column: str) -> float | None:
        """Return the mean of a result column over the scored runs, or None if none has it."""
        values = [run.result.get(column) for run in self.scored_runs]
        known_values = [value for value in values if value is not None]
        return float(np.mean(known_values)) if known_values else None

    def compute_group_errors(
        self, get_groups: Callable[[pd.DataFrame], pd.Series]
    ) -> dict[Any, ErrorCounts]:
        """Return the errors of each group of utterances that has reference words.

        Args:
            get_groups: Maps a run's utterance table to the group of each row, or NA for none.
        """
        tables = defaultdict(list)
        for run in self.scored_runs:
            counts = run.utterances[_COUNT_COLUMNS]
            for group, table in counts.groupby(get_groups(run.utterances)):
                tables[group].append(table)
        return {
            group: ErrorCounts.group_by_speaker(seed_tables, self.metric)
            for group, seed_tables in tables.items()
            if seed_tables[0]["reference_words"].sum()
        }

    def get_setting(self, name: str) -> Any:
        """Return the value of the dotted field `name`, which all seeds have in common."""
        return self.runs[0].get_setting(name)

    def get_dev_sort_key(self) -> tuple[float, float]:
        """Lower is better. The converged fraction leads, so dropping bad seeds gains nothing."""
        dev_error_rate = np.inf if self.dev_error_rate is None else self.dev_error_rate
        return -len(self.converged_runs) / len(self.runs), dev_error_rate


def select_best_on_dev(
    systems: Iterable[System], key: Callable[[System], Hashable]
) -> dict[Any, System]:
    """Group `systems` by `key`, and return the one with the lowest dev error in each group."""
    groups = defaultdict(list)
    for system in systems:
        groups[key(system)].append(system)
    return {name: min(group, key=System.get_dev_sort_key) for name, group in groups.items()}


def sort_by_test_error(systems: Iterable[System]) -> list[System]:
    """Sort from best to worst, with the systems that have no converged run last."""
    return sorted(systems, key=lambda s: s.error_rate if s.converged_runs else np.inf)
