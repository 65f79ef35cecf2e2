"""Validate a user's own family or encoder before training, and hash its code for the trial key."""

import sys

from harness.data.tokens import Tokenizer
from harness.errors import InputError, format_error_with_location
from harness.experiment.planning.plugin_sources import find_plugin_sources
from harness.families import FamilyOptions, find_family
from harness.family_catalog import FAMILIES
from harness.nets.layered_encoder import find_encoder_class
from harness.recognizer.model import Recognizer
from harness.recognizer.spec import ModelSpec
from harness.search.base import SearchOptions
from harness.settings import Settings
from harness.storage import compute_file_hash, compute_hash
from harness.training.sizing import size_model


def validate_plugins(spec: ModelSpec, tokens: Tokenizer, parameters: int | None) -> None:
    """Build the user's family and encoder in `spec` at size `parameters`, or raise InputError."""
    plugins = {} if spec.family in FAMILIES else {"family": spec.family}
    plugins |= {} if spec.encoder.is_built_in else {"encoder": spec.encoder.kind}
    if not plugins:
        return
    try:
        family = Recognizer(size_model(spec, tokens, parameters), tokens).family
        search = family.search(SearchOptions(1))
    except InputError:
        raise
    except Exception as error:
        hint = f"See docs/{'own-family' if 'family' in plugins else 'encoders'}.md."
        if "before Module.__init__" in str(error):
            hint = "Call super().__init__(options, setup) first."
        elif type(getattr(error, "obj", None)) is Settings or isinstance(
            getattr(error, "obj", None), FamilyOptions
        ):
            hint = "Set Options to your options class, with that field in it."
        names = " and ".join(f"the {role} {name}" for role, name in plugins.items())
        raise InputError(
            f"Cannot build {names}: {format_error_with_location(error)}. {hint}"
        ) from None
    if family.streams and not search.streams:
        raise InputError(
            f"The search of {spec.family} waits for the whole utterance. Set streams = False."
        )


def compute_code_hash(spec: ModelSpec) -> str:
    """Return a hash of the user's family and encoder in `spec`, and of the modules they import."""
    classes: list[type] = [] if spec.family in FAMILIES else [find_family(spec.family)]
    classes += [] if spec.encoder.is_built_in else [find_encoder_class(spec.encoder.kind)]
    files = [
        file
        for plugin_class in classes
        for file in find_plugin_sources(sys.modules[plugin_class.__module__]).values()
    ]
    return compute_hash(sorted(map(compute_file_hash, files)))
