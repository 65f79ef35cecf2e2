"""The model families. Each module defines one family's options, loss and search."""

from harness.errors import InputError, format_suggestion
from harness.families.base import Aid, Encoded, Family, FamilyOptions, LossTerms, Setup, Targets
from harness.family_catalog import FAMILIES
from harness.plugin_loader import import_subclass

__all__ = [
    "Aid",
    "Encoded",
    "Family",
    "FamilyOptions",
    "LossTerms",
    "Setup",
    "Targets",
    "find_family",
]


def find_family(name: str) -> type[Family]:
    """Return the class of `name`: a built-in family, or a user's own as `module:Class`."""
    if name in FAMILIES:
        name = f"{__name__}.{name}:{FAMILIES[name].class_name}"
    module_name, _, class_name = name.partition(":")
    if not module_name or not class_name:
        raise InputError(
            f"There is no family {name}. {format_suggestion(name, FAMILIES)} Name "
            "your own as module:Class."
        )
    return import_subclass(name, Family, "family")  # type: ignore[type-abstract]


def get_section_name(family: str) -> str:
    """Return the experiment section with the options of `family`: `cif` for `my_lab.cif:CIF`."""
    return family.rpartition(":")[2].lower()
