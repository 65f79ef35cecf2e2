"""Resolve the audio paths that tables list."""

import os
import unicodedata
from collections import Counter, defaultdict
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from harness.data.audio import AudioDecodeError
from harness.data.sources.files import is_audio_file, list_files
from harness.data.sources.source import Source, Table, UnusedInput


def _fold_path(path: str) -> str:
    return unicodedata.normalize("NFKC", path).casefold()


class AudioPathResolver:
    """Finds the file that a row refers to, also if it omits the directory or the suffix.

    `dependencies` collects the paths whose change would change the result.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._resolve_directory = cache(os.path.realpath)
        self._listed_files: set[tuple[str, str]] = set()
        self.dependencies: set[str] = set()

    def resolve_path(self, path: str, table: Table) -> Path:
        """Return the file for `path` as `table` lists it.

        Raises:
            AudioDecodeError: If no file matches, or several do.
        """
        if not table.audio_directories:
            raise AudioDecodeError("its audio is neither embedded in the table nor an hf:// URL")
        if not path:
            raise AudioDecodeError("its row has neither audio nor the path of a file")
        candidates = [directory / path for directory in table.audio_directories]
        file = next(filter(os.path.isfile, candidates), None) or self._search_files(path, table)
        if not file and "/" in path and os.path.isfile(path):  # noqa: PTH113
            file = Path(path)
        if not file:
            self.dependencies.update(map(str, [*candidates, path]))
            raise AudioDecodeError(f"no file {path}")
        root = self._source.root
        if self._source.is_confined and root and not file.resolve().is_relative_to(root.resolve()):
            raise AudioDecodeError(f"{path} is outside the dataset")
        self.dependencies.add(str(file))
        self._listed_files.add(self._get_file_key(file))
        return file

    def format_relative_path(self, file: Path) -> str | None:
        """Return `file` relative to the corpus's directory, or None if it is outside."""
        prefix = f"{self._source.root}{os.sep}"
        path = os.path.abspath(file)  # noqa: PTH100
        return path.removeprefix(prefix) if path.startswith(prefix) else None

    def list_unlisted_audio(self, excluded_directories: set[Path]) -> list[UnusedInput]:
        """Return the top-level directories with audio files that no resolved path refers to."""
        counts: Counter[str] = Counter()
        for file in self._source.audio_files or ():
            is_listed = self._get_file_key(file) in self._listed_files
            if not is_listed and excluded_directories.isdisjoint(file.parents):
                directory, separator, _ = str(self.format_relative_path(file)).partition("/")
                counts[f"{directory if separator else '.'}/"] += 1
        return [
            UnusedInput(
                name, f"{count:,} of its audio files are not listed in a table that was read"
            )
            for name, count in counts.items()
        ]

    def _get_file_key(self, file: Path) -> tuple[str, str]:
        return self._resolve_directory(str(file.parent)), file.name

    def _search_files(self, path: str, table: Table) -> Path | None:
        """Match `path` as the end of a file's path, or an absolute path by its own end."""
        folded_path = "/" + _fold_path(path).removeprefix("./")
        files = self._files_by_name.get(PurePosixPath(folded_path).name, [])
        directory = table.audio_directories[0]
        if directory in self._audio_directories:  # never the same name in another split's directory
            files = [file for file in files if file.is_relative_to(directory)]
        relative_paths = {file: _fold_path(f"/{self.format_relative_path(file)}") for file in files}
        matches = [
            file
            for file, own in relative_paths.items()
            if own.endswith(folded_path)
            or own.removesuffix(file.suffix.lower()).endswith(folded_path)
        ]
        if len(matches) > 1:
            first, second = map(self.format_relative_path, matches[:2])
            raise AudioDecodeError(f"{path} could be {first} or {second}; write its whole path")
        if not matches and (path.startswith("/") or path[1:3] == ":/"):  # a corpus that was moved
            moved_files = [
                file for file, own in relative_paths.items() if folded_path.endswith(own)
            ]
            return max(moved_files, key=lambda file: len(file.parts), default=None)
        return matches[0] if matches else None

    @cached_property
    def _audio_files(self) -> list[Path]:
        source = self._source
        if source.audio_files is None and source.root:
            return list(filter(is_audio_file, list_files(source.root)))
        return list(source.audio_files or ())

    @cached_property
    def _audio_directories(self) -> set[Path]:
        directories = {file.parent for file in self._audio_files}
        return directories.union(*(directory.parents for directory in directories))

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for file in self._audio_files:
            files[_fold_path(file.name)].append(file)
            files[_fold_path(file.stem)].append(file)
        return files
