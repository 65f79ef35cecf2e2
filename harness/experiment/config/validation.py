"""Validate a layer of dotted settings, with error messages that name the field."""

import difflib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from harness.baselines import BASELINE_OPTIONS
from harness.data.augment import AugmentOptions
from harness.errors import InputError, format_suggestion
from harness.experiment.config.loader import BUDGET_UNITS, SettingsLayer, merge_layers
from harness.experiment.config.schema import TrialSettings, find_options_class, iterate_fields
from harness.families import get_section_name
from harness.family_catalog import FAMILIES
from harness.nets.layered_encoder import find_encoder_class

DEFAULT_EPOCHS = 30
BUILT_IN_SECTIONS = (*FAMILIES, *BASELINE_OPTIONS)


def validate_field_names(assignments: list[tuple[str, Any]]) -> None:
    """Raise InputError for a field of `assignments` that no section has.

    The sections are the shared ones, and those of the built-in or assigned families and encoders.
    """
    families = [str(value) for field, value in assignments if field == "family" and value]
    sections = {name: find_options_class(name) for name in (*BUILT_IN_SECTIONS, *families)}
    for field, value in assignments:
        if field == "encoder.kind" and all(str(value).partition(":")):
            if get_section_name(value) in map(get_section_name, {*BUILT_IN_SECTIONS, *families}):
                raise InputError(f"The class name of {value} is also a family's. Rename the class.")
            sections[value] = find_encoder_class(value).Options
    known_fields = ["seeds", *dict(iterate_fields(TrialSettings))]
    for name, options_class in sections.items():
        if get_section_name(name) in TrialSettings.model_fields:
            raise InputError(f"The class name of {name} is also a section's. Rename the class.")
        known_fields += dict(iterate_fields(options_class, f"{get_section_name(name)}."))
    for field, _ in assignments:
        if field not in known_fields:
            hint = _format_field_suggestion(field, sorted(known_fields))
            raise InputError(f"There is no field {field}. {hint}")


def resolve_settings(layer: SettingsLayer, seed: Any) -> TrialSettings:
    """Return the settings of one trial, from a `layer` in which each factor has one value."""
    family = str(layer["family"])
    section = get_section_name(family)
    if not any(layer.get(unit) is not None for unit in BUDGET_UNITS):
        layer = layer | {"budget.epochs": DEFAULT_EPOCHS}
    sections = _build_sections(layer)
    shared = {name: value for name, value in sections.items() if name in TrialSettings.model_fields}
    settings = _validate_model(TrialSettings, shared | {"seed": seed}, "")
    values = sections.get(section, {})
    if family == "trigger":
        if values.get("word") not in (None, "", settings.trigger_word):
            raise InputError("trigger.word follows evaluation.trigger_word. Set that field alone.")
        values = values | {"word": settings.trigger_word}
    options = _validate_model(find_options_class(family), values, f"{section}.")
    if settings.is_baseline:
        if family == "imported" and not options.hypotheses:
            raise InputError("The family imported needs a file: set imported.hypotheses.")
        data = settings.data.model_copy(update={"train_hours": None})
        budget = settings.budget.model_copy(update={"tuning_trials": 1})
        settings = settings.model_copy(update={"seed": 0, "data": data, "budget": budget})
    else:
        options = options if settings.aids else options.disable_aids()
        settings = _resolve_encoder(settings, sections)
    return settings.model_copy(update={"options": options.model_dump()})


def resolve_with_defaults(
    layer: SettingsLayer, defaults: SettingsLayer, seed: int
) -> TrialSettings:
    """Return `resolve_settings(layer, seed)`, with `defaults` under the values of `layer`.

    The defaults are tried in order. One is dropped if it makes the settings invalid, or if it
    would disable or change a field of `layer`.
    """
    settings = resolve_settings(layer, seed)
    explicit = {
        field: value
        for field, value in settings.get_effective_settings().items()
        if layer.get(field) is not None
    }
    accepted: SettingsLayer = {}
    for field, value in defaults.items():
        candidate_defaults = merge_layers(accepted, {field: value})
        with suppress(InputError):
            candidate = resolve_settings(merge_layers(candidate_defaults, layer), seed)
            effective = candidate.get_effective_settings()
            if all(effective.get(name) == expected for name, expected in explicit.items()):
                accepted = candidate_defaults
                settings = candidate
    return settings


def validate_other_sections(layer: SettingsLayer, families: Iterable[str]) -> None:
    """Validate the sections in `layer` of the built-in families that are not in `families`."""
    scalars = {field: value for field, value in layer.items() if not isinstance(value, list)}
    sections = _build_sections(scalars)
    for family in set(BUILT_IN_SECTIONS) - set(families):
        _validate_model(find_options_class(family), sections.get(family, {}), f"{family}.")


def _resolve_encoder(settings: TrialSettings, sections: dict[str, Any]) -> TrialSettings:
    """Fill in the options of a user's encoder, and disable augmentation that its input lacks."""
    encoder = settings.encoder
    if not encoder.is_built_in:
        section = get_section_name(encoder.kind)
        options_class = find_encoder_class(encoder.kind).Options
        options = _validate_model(options_class, sections.get(section, {}), f"{section}.")
        encoder = encoder.model_copy(update={"options": options.model_dump()})
    values = settings.augment.model_dump() | dict.fromkeys(
        settings.list_disabled_augmentations(), 0
    )
    return settings.model_copy(update={"encoder": encoder, "augment": AugmentOptions(**values)})


def _format_field_suggestion(name: str, known_fields: list[str]) -> str:
    if members := [field for field in known_fields if field.startswith(f"{name}.")]:
        return f"It is a section, with {', '.join(members)}."
    if name.startswith(("studies", "extends")):
        return "Studies and parents are set in the experiment file."
    leaf = name.rpartition(".")[2].lower()
    same_leaf_fields = [field for field in known_fields if field.rpartition(".")[2] == leaf]
    matches = difflib.get_close_matches(name, same_leaf_fields, 1, 0) or difflib.get_close_matches(
        name.lower(), [*known_fields, "studies", "extends"], 1, 0
    )
    return f"Did you mean {matches[0]}?"


def _build_sections(layer: SettingsLayer) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for field, value in layer.items():
        *section_names, name = field.split(".")
        section = sections
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        section[name] = value
    return sections


def _validate_model(model: type[Any], values: dict[str, Any], prefix: str) -> Any:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
        name = (prefix + ".".join(map(str, detail["loc"]))).rstrip(".")
        if detail["type"] == "value_error":
            reason = detail["msg"].removeprefix("Value error, ").rstrip(".")
            raise InputError(f"{name}: {reason}.".removeprefix(": ").replace("?.", "?")) from None
        hint = f"{detail['msg'].replace('Input', 'It')}."
        if detail["type"] == "literal_error":
            choices = detail["ctx"]["expected"].split("'")[1::2]
            hint = format_suggestion(str(detail["input"]), choices)
        raise InputError(f"{name} cannot be {detail['input']!r}. {hint}") from None
