"""Compare end-to-end speech recognition architectures under equal budgets."""

import importlib
from typing import TYPE_CHECKING, Any

from harness.numba_cache import ensure_numba_cache_directory
from harness.version import VERSION

__version__ = VERSION
__all__ = ["InputError", "Results", "load_recognizer", "load_results", "read_audio", "run"]

if TYPE_CHECKING:
    from harness.api import InputError, Results, load_recognizer, load_results, read_audio, run

ensure_numba_cache_directory()


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that `harness --help` starts quickly."""
    if name in __all__:
        return getattr(importlib.import_module("harness.api"), name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
