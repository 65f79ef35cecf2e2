"""Select the reader for `data.source`."""

import difflib
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.data.builtin import COMMANDS_DIRECTORY, an4, fsdd, librispeech, synthetic_commands
from harness.data.options import BUILT_IN, DataOptions
from harness.data.sources.files import list_files
from harness.data.sources.local import list_input_files, open_directory, open_file
from harness.data.sources.source import Source
from harness.errors import InputError, format_suggestion

BUILT_IN_MODULES = {
    "commands": synthetic_commands,
    "an4": an4,
    "fsdd": fsdd,
    "librispeech": librispeech,
}


class SourceLocation(NamedTuple):
    """A source that has not been opened.

    Attributes:
        identity: A value that distinguishes it from every other source.
        open_source: Opens it.
        files: The local files that it consists of. A change to any of them changes the corpus.
        is_local: Whether it is a user's file or directory, whose audio files can change.
    """

    identity: object
    open_source: Callable[[], Source]
    files: list[Path]
    is_local: bool = False


def locate_source(options: DataOptions, download_directory: Path) -> SourceLocation:
    """Return the location of `options.source`, without reading or downloading anything."""
    name = options.source
    path = Path(name)
    is_hub_id = not path.exists() and name.count("/") == 1 and not name.startswith((".", "/"))
    if options.revision and not is_hub_id:
        raise InputError(f"data.revision applies to a Hub id, but data.source is {name}.")
    if options.archive and name not in ("an4", "fsdd", "librispeech"):
        raise InputError(
            f"data.archive applies to an4, fsdd and librispeech, but data.source is {name}."
        )
    if module := BUILT_IN_MODULES.get(name):
        # The module's code decides the splits and word times, and has the archives' checksums.
        files = list_files(COMMANDS_DIRECTORY) if name == "commands" else []
        open_source = partial(module.open_corpus, options, download_directory)
        return SourceLocation(inspect.getsource(module), open_source, files)
    if is_hub_id:
        return SourceLocation(name, partial(_open_hub_dataset, options, download_directory), [])
    if not path.exists():
        hint = "" if "/" in name else f" {format_suggestion(name, BUILT_IN)}"
        sibling_names = [sibling.name for sibling in path.parent.glob("*")]
        if matches := difflib.get_close_matches(path.name, sibling_names, 1):
            hint = f" Did you mean {path.with_name(matches[0])}?"
        raise InputError(
            f"data.source {name} is not a directory, a Hub id (owner/name) or a built-in "
            f"corpus.{hint}"
        )
    if path.is_dir():
        root = path.resolve()
        open_source = partial(_open_local_directory, root, options)
        return SourceLocation(str(root), open_source, list_input_files(root), is_local=True)
    path = path.parent.resolve() / path.name
    open_source = partial(open_file, path, options)
    return SourceLocation(str(path), open_source, list_input_files(path), is_local=True)


def _open_hub_dataset(options: DataOptions, download_directory: Path) -> Source:
    from harness.data.sources import hub  # importing `datasets` takes seconds

    return hub.open_hub_dataset(options, download_directory)


def _open_local_directory(root: Path, options: DataOptions) -> Source:
    card_path = root / "README.md"
    if card_path.is_file() and b"\nconfigs:" in card_path.read_bytes():
        from harness.data.sources import hub

        return hub.open_directory_with_card(root, options)
    source = open_directory(root, options)
    is_librispeech = any(Path(table.name).name in librispeech.ARCHIVES for table in source.tables)
    return replace(source, credit=librispeech.CREDIT) if is_librispeech else source
