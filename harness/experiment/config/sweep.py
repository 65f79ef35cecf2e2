"""Expand the factors of each study into trial settings. This reads no data."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError
from harness.experiment.config.loader import (
    Experiment,
    SettingsLayer,
    flatten_settings,
    merge_layers,
)
from harness.experiment.config.schema import TrialSettings
from harness.experiment.config.validation import (
    resolve_settings,
    validate_field_names,
    validate_other_sections,
)
from harness.family_catalog import DEFAULT_FAMILIES
from harness.storage import compute_hash

MAX_TRIALS = 5000
CORPUS_FACTORS = ("data", "data.source")
# In these fields a list is one value, not a factor.
LIST_FIELDS = (
    "seeds",
    "data.splits.train",
    "data.splits.test",
    "encoder.random_chunks_ms",
    "evaluation.conditions",
    "evaluation.group_by",
)


@dataclass(frozen=True)
class SweepPoint:
    """One combination of factor values and a seed.

    Attributes:
        study: The name of its study.
        factors: The label of each factor, or None where the factor does not apply.
        settings: The validated settings, with defaults.
        layer: The settings that the experiment assigns explicitly.
    """

    study: str
    factors: dict[str, Any]
    settings: TrialSettings
    layer: SettingsLayer


def expand_sweep(experiment: Experiment, studies: Sequence[str] = ()) -> list[SweepPoint]:
    """Return the points of `studies`, or of all studies, in the order of the file."""
    for name in studies:
        experiment.get_study(name)  # raises InputError for an unknown name
    _validate_trial_count(experiment)
    layers = [experiment.base, *experiment.studies.values(), experiment.overrides]
    validate_field_names([assignment for layer in layers for assignment in list_assignments(layer)])
    points = []
    for name in experiment.studies:
        if not studies or name in studies:
            try:
                points += _expand_study(experiment, name)
            except InputError as error:
                raise InputError(f"In the study {name}: {error}") from None
    _validate_factor_effects(experiment.overrides, points)
    return points


def list_assignments(layer: SettingsLayer) -> list[tuple[str, Any]]:
    """Return each (dotted field, value) that `layer` can assign: one for each level of a factor."""
    return [
        assignment
        for field, value in layer.items()
        for level in ([value] if field in LIST_FIELDS else _wrap_list(value) or [None])
        for assignment in _flatten_level(field, level).items()
    ]


def _wrap_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flatten_level(factor: str, level: Any) -> SettingsLayer:
    """One level of a factor may set several fields of its section."""
    return flatten_settings({factor: level}, factor)


def _get_seeds(layer: SettingsLayer) -> list[Any]:
    if not (seeds := _wrap_list(layer.get("seeds", 0))):
        raise InputError("seeds is empty. Give at least one, such as [0].")
    return seeds


def _get_factors(layer: SettingsLayer) -> dict[str, list[Any]]:
    factors = {
        field: value
        for field, value in ({"family": DEFAULT_FAMILIES} | layer).items()
        if isinstance(value, list) and field not in LIST_FIELDS
    }
    if empty_factors := [factor for factor, levels in factors.items() if not levels]:
        raise InputError(f"{empty_factors[0]} is an empty list. Give it at least one value.")
    return factors


def _validate_trial_count(experiment: Experiment) -> None:
    trial_count = sum(
        math.prod(map(len, _get_factors(layer).values())) * len(_get_seeds(layer))
        for layer in map(experiment.get_study, experiment.studies)
    )
    if trial_count > MAX_TRIALS:
        raise InputError(
            f"The sweep has {trial_count:,} trials, and the limit is {MAX_TRIALS:,}. Split it."
        )


def _expand_study(experiment: Experiment, study: str) -> list[SweepPoint]:
    layer = experiment.get_study(study)
    factors = _get_factors(layer)
    constants = {field: value for field, value in layer.items() if field not in factors}
    overrides = {
        field: value for field, value in constants.items() if field in experiment.overrides
    }
    points: dict[str, SweepPoint] = {}
    for combination in itertools.product(*factors.values()):
        levels = dict(zip(factors, combination, strict=True))
        point_layer = _apply_levels(constants, levels) | overrides
        for seed in _get_seeds(layer):
            settings = resolve_settings(point_layer, seed)
            effective = settings.get_effective_settings()
            if not settings.is_baseline:
                effective["budget.tuning_trials"] = settings.budget.tuning_trials
            labels = {
                factor: _format_level(factor, level, effective, settings)
                for factor, level in levels.items()
                if factor != "family"
            }
            # Under `recipe: auto`, an explicit value may differ from an equal default.
            explicit_fields = point_layer.keys() & effective if settings.recipe == "auto" else ()
            key = compute_hash(effective, sorted(explicit_fields))
            points.setdefault(key, SweepPoint(study, labels, settings, point_layer))
    validate_other_sections(layer, {point.settings.family for point in points.values()})
    study_fields = experiment.studies[study].keys()
    is_narrowed = bool((study_fields | {"aids"}) & experiment.overrides.keys())
    if not is_narrowed:
        study_factors = {field: factors[field] for field in study_fields if field in factors}
        _validate_factor_effects(study_factors, list(points.values()))
    return list(points.values())


def _apply_levels(layer: SettingsLayer, levels: dict[str, Any]) -> SettingsLayer:
    for factor, level in levels.items():
        if isinstance(level, dict):
            layer = merge_layers(layer, _flatten_level(factor, level))
        else:
            layer = layer | {factor: level}
    return layer


def _format_level(
    factor: str, level: Any, effective: SettingsLayer, settings: TrialSettings
) -> Any:
    if not any(field == factor or field.startswith(f"{factor}.") for field in effective):
        return None
    if factor in CORPUS_FACTORS:
        return settings.data.label
    if isinstance(level, dict):
        assignments = flatten_settings(level, factor).items()
        return ", ".join(f"{field}={value}" for field, value in assignments) or "default"
    return "null" if effective[factor] is None else effective[factor]


def _validate_factor_effects(layer: SettingsLayer, points: list[SweepPoint]) -> None:
    for factor, levels in _get_factors(layer).items():
        labels = {str(point.factors.get(factor)) for point in points} - {"None"}
        is_exempt = factor in ("family", *CORPUS_FACTORS)
        if not is_exempt and len(labels) < 2 <= len(set(map(str, levels))):
            raise InputError(
                f"The factor {factor} changes no trial. It belongs to another family, or another "
                "setting turns it off."
            )
