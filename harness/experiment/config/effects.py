"""Refuse a setting that would be ignored or reset in every trial."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from harness.errors import InputError
from harness.experiment.config.loader import Experiment, SettingsLayer
from harness.experiment.config.schema import TrialSettings
from harness.experiment.config.sweep import SweepPoint, expand_sweep, list_assignments

# These fields act outside a trial's effective settings.
EXEMPT_PREFIXES = ("slurm.", "data.archive", "seeds", "recipe")


def expand_effective_sweep(experiment: Experiment, studies: Sequence[str]) -> list[SweepPoint]:
    """Return `expand_sweep(experiment, studies)`, after checking that each setting has an effect.

    A setting of the command line must act in a trial of this run, unless it belongs to a family of
    a study that is not selected. A setting of the file must act with or without the command line,
    which takes precedence. The top level may hold sections that no trial has, since the command
    line can select any family. The settings of parents are defaults, and are not checked.
    """
    points = expand_sweep(experiment, studies)

    @cache
    def expand_all_studies() -> list[SweepPoint]:
        other_points = []
        for variant in (experiment, replace(experiment, overrides={})):
            with suppress(InputError):  # the file may be incomplete without the command line
                other_points += expand_sweep(variant)
        return points + other_points

    for field, value in _find_ineffective(experiment.overrides, points):
        if _is_disabled(field, points) or not _has_effect(field, value, expand_all_studies()):
            raise InputError(_format_refusal(field, points))
    for study in dict.fromkeys(point.study for point in points):
        study_points = [point for point in points if point.study == study]
        for field, value in _find_ineffective(experiment.studies[study], study_points):
            variants = [point for point in expand_all_studies() if point.study == study]
            if not _has_effect(field, value, variants):
                raise InputError(f"In the study {study}: {_format_refusal(field, study_points)}")
    top_level = {
        field: value for field, value in experiment.base.items() if field in experiment.own_fields
    }
    for field, value in _find_ineffective(top_level, points):
        if _is_disabled(field, points) and not _has_effect(field, value, expand_all_studies()):
            raise InputError(_format_refusal(field, points))
    return points


def _find_ineffective(layer: SettingsLayer, points: list[SweepPoint]) -> list[tuple[str, Any]]:
    return [
        (field, value)
        for field, value in list_assignments(layer)
        if not _has_effect(field, value, points)
    ]


def _has_effect(field: str, value: Any, points: Iterable[SweepPoint]) -> bool:
    if value is None or field.startswith(EXEMPT_PREFIXES):
        return True
    return any(_is_honored(field, value, point.settings) for point in points)


def _is_honored(field: str, value: Any, settings: TrialSettings) -> bool:
    if field in _get_disabled_fields(settings):
        return bool(value == settings.get_defaults().get(field))
    return field in settings.get_effective_settings()


def _get_disabled_fields(settings: TrialSettings) -> set[str]:
    return settings.get_unused_fields() | settings.get_forced_values().keys()


def _is_disabled(field: str, points: list[SweepPoint]) -> bool:
    return any(field in _get_disabled_fields(point.settings) for point in points)


def _format_refusal(field: str, points: list[SweepPoint]) -> str:
    is_forced = any(field in point.settings.get_forced_values() for point in points)
    if is_forced and field.startswith("augment."):
        hint = "It needs log-mel features, which this encoder does not read."
    elif is_forced:
        hint = "It is an aid, and aids is false. Leave aids on, and turn off single aids instead."
    elif not _is_disabled(field, points):
        families = ", ".join(dict.fromkeys(point.settings.family for point in points))
        hint = f"It does not apply to {families}."
    elif field.startswith("decode.lm_"):
        hint = "Set decode.lm to a language model that uses it."
    else:
        hint = "It does not apply to this family, or another setting turns it off."
    return f"{field} is not used by any trial. {hint}"
