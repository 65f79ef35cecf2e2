"""Convert settings, results and curves to MLflow's parameters and metrics."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric

from harness.results import CLEAN_CONDITION, TrialResult

MAX_KEY_LENGTH = 250
MAX_PARAM_LENGTH = 6000


def flatten_values(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the text of each value of a nested mapping that is not None."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten_values(value, f"{prefix}{name}.")
        elif value is not None:
            yield build_key(f"{prefix}{name}"), str(value)[:MAX_PARAM_LENGTH]


def build_key(*parts: str) -> str:
    """Join `parts` with slashes. Characters that MLflow rejects become their hexadecimal codes."""
    rejected = r"[^\w. -]|^\.|\.$|\.(?=\.)"
    escaped = (re.sub(rejected, lambda match: f"_{ord(match[0]):x}_", part) for part in parts)
    return "/".join(escaped)[-MAX_KEY_LENGTH:].lstrip("/.")


def build_result_metrics(trial: TrialResult) -> dict[str, float]:
    """Name the metrics `[test_set/][condition/]column`.

    The test set is included if there are several, and the condition if it is not clean. The first
    test set's clean metrics also have the plain column names.
    """
    rows: list[Mapping[str, Any]] = list(trial.results)
    has_many_test_sets = len({row["test_set"] for row in rows}) > 1
    clean_rows = [row for row in rows if row["condition"] == CLEAN_CONDITION]
    prefixed_rows: list[tuple[list[str], Mapping[str, Any]]] = [
        ([], row) for row in (clean_rows or rows)[:1]
    ]
    for row in rows:
        test_set = [row["test_set"]] if has_many_test_sets else []
        prefixed_rows.append((test_set + ([] if row in clean_rows else [row["condition"]]), row))
    return {
        build_key(*prefix, column): value
        for prefix, row in prefixed_rows
        for column, value in row.items()
        if isinstance(value, int | float) and not isinstance(value, bool) and column != "seed"
    }


def get_point_time_ms(trial: TrialResult, point: Mapping[str, Any]) -> int:
    """Return when a curve point was measured. Format 1 has only the training time until then."""
    return int(1000 * (point.get("time") or (trial.details["started"] or 0) + point["seconds"]))


def build_curve_metrics(trial: TrialResult, first_index: int) -> list[Metric]:
    """Return a metric `curve/<name>` for each value of the points from `first_index` on."""
    return [
        Metric(
            build_key("curve", *name.split("/")),
            value,
            get_point_time_ms(trial, point),
            int(point["steps"]),
        )
        for point in trial.curve[first_index:]
        for name, value in point.items()
        if name not in ("steps", "time") and value is not None
    ]


def build_dataset_input(trial: TrialResult) -> DatasetInput:
    corpus = trial.details["corpus"]
    name = corpus["name"] + (" (synthetic)" if corpus["synthetic"] else "")
    source = json.dumps({"uri": trial.details["settings"]["data"]["source"]})
    dataset = Dataset(name, corpus["fingerprint"][:32], "local", source)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
