"""Import a user's class that is named as `module:Class`."""

import importlib
import sys
from typing import TypeVar

from harness.errors import InputError, format_error_with_location, format_suggestion

Base = TypeVar("Base")


def import_subclass(name: str, base: type[Base], role: str) -> type[Base]:
    """Return the subclass of `base` that `name` refers to.

    Args:
        name: `module:Class`.
        base: The interface that the class must implement.
        role: `family` or `encoder`, for error messages.
    """
    module_name, _, class_name = name.partition(":")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # a user's module can raise anything
        hint = "Fix the error in its module."
        if module_name.endswith(".py") or "/" in module_name:
            hint = "Name its module as in an import statement, with no directory or .py."
        elif isinstance(error, ModuleNotFoundError):
            hint = "Install that module or add it to PYTHONPATH."
        reason = format_error_with_location(error)
        raise InputError(f"Cannot load the {role} {name}: {reason}. {hint}") from None
    subclasses = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if class_name not in subclasses:
        hint = format_suggestion(class_name, subclasses) if subclasses else ""
        raise InputError(
            f"{module_name} has no subclass of {base.__name__} called {class_name}. "
            f"{hint or f'See docs/own-{role}.md.'}"
        )
    return subclasses[class_name]


def is_class_imported(name: str) -> bool:
    """Return whether this process has already imported `module:Class`."""
    module_name, _, class_name = name.partition(":")
    return class_name in getattr(sys.modules.get(module_name), "__dict__", ())
