"""Find the source files of a user's family or encoder, without importing torch."""

import inspect
from pathlib import Path
from types import ModuleType

from harness.errors import is_user_file


def find_plugin_sources(plugin_module: ModuleType) -> dict[str, Path]:
    """Return the files of `plugin_module` and of the user's modules that it imports, by name."""
    package = plugin_module.__name__.partition(".")[0]
    sources: dict[str, Path] = {}
    pending: list[ModuleType | None] = [plugin_module]
    while pending:
        module = pending.pop()
        if not module or module.__name__ in sources:
            continue
        file = getattr(module, "__file__", None)
        if file and (module.__name__.partition(".")[0] == package or is_user_file(file)):
            sources[module.__name__] = Path(file)
            pending += map(inspect.getmodule, vars(module).values())
    return sources
