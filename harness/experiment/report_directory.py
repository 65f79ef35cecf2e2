"""Choose the report directory of a run, and preserve whatever the run supersedes in it.

A report belongs to one experiment on one corpus, which its owner file records. A directory
without that file, such as a published report or the user's own, is never written to.
"""

import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from harness.data.options import DataOptions
from harness.errors import InputError
from harness.results import CURVES_FILE, RESULTS_FILE, TRIALS_FILE, UTTERANCES_FILE
from harness.storage import (
    compute_file_hash,
    compute_hash,
    read_json,
    write_atomically,
    write_json,
)

OWNER_FILE = ".owner.json"
HISTORY_DIRECTORY = "history"
TABLE_FILES = (RESULTS_FILE, UTTERANCES_FILE, CURVES_FILE, TRIALS_FILE)
GENERATED_NAMES = (*TABLE_FILES, "index.html", "README.md", "figures", "tables", ".generated")
MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class ReportOwner:
    """The content of an owner file.

    Attributes:
        name: The requested report name: `--name`, or the stem of the experiment file.
        experiment_ids: Hashes of the experiment file's content, absolute path and relative path.
            Any common id identifies it, so it can be edited or moved.
        corpus_ids: The same for each corpus.
        overrides: The command-line settings of the last run of each study.
        file_hashes: The hash of each table, to detect the user's edits. Rendering guards the rest.
    """

    name: str
    experiment_ids: list[str]
    corpus_ids: list[str]
    overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    file_hashes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Return the owner of the report `directory`, or None if it has no valid owner file."""
        try:
            return cls(**read_json(directory / OWNER_FILE))
        except (InputError, TypeError):
            return None

    def has_same_corpus(self, other: Self) -> bool:
        return not set(self.corpus_ids).isdisjoint(other.corpus_ids)

    def is_same_owner(self, other: Self) -> bool:
        has_same_experiment = not set(self.experiment_ids).isdisjoint(other.experiment_ids)
        return has_same_experiment and self.has_same_corpus(other)


def compute_experiment_ids(path: Path, workdir: Path) -> list[str]:
    """Return `ReportOwner.experiment_ids` for the experiment file `path`."""
    return [compute_file_hash(path), *map(compute_hash, _list_locations(str(path), workdir))]


def compute_corpus_ids(
    options: Iterable[DataOptions], fingerprints: Iterable[str], workdir: Path
) -> list[str]:
    """Return `ReportOwner.corpus_ids` for corpora with these `options` and `fingerprints`."""
    location_ids = {
        compute_hash(location, data.config)
        for data in options
        for location in _list_locations(data.source, workdir)
    }
    return sorted({*location_ids, *fingerprints})


def validate_report_name(name: str) -> None:
    """Raise InputError unless `name` is a plain directory name."""
    if not re.fullmatch(r"[^./\\\s][^/\\]*", name) or not name.isprintable():
        raise InputError(
            f"--name is {name!r}; expected a directory name with no slash and no leading dot."
        )
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"--name is longer than the limit of {MAX_NAME_BYTES} bytes.")


def select_report_directory(
    workdir: Path, owner: ReportOwner, corpus_label: str, is_name_explicit: bool
) -> Path:
    """Return the directory that `owner` has in `workdir`/reports, or else a free one.

    If reports/<name> is taken, an explicit name is refused, and a default name gets a suffix.
    """
    preferred = workdir / "reports" / owner.name
    occupant = ReportOwner.load(preferred)
    if occupant and occupant.is_same_owner(owner):
        return preferred
    if is_name_explicit:
        if _is_free(preferred):
            return preferred
        raise InputError(
            f"{preferred} holds files that are not this experiment's report on this corpus. "
            "Choose another --name."
        )
    for path in sorted(preferred.parent.glob(f"*/{OWNER_FILE}")):
        other = ReportOwner.load(path.parent)
        if other and other.name == owner.name and other.is_same_owner(owner):
            return path.parent
    stem = owner.name
    if occupant is None:
        stem += "-local"
    elif not occupant.has_same_corpus(owner):
        stem += "-" + re.sub(r"\W+", "-", corpus_label)[:40].strip("-")
    names = itertools.chain([owner.name, stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(filter(_is_free, map(preferred.with_name, names)))


def write_owner(directory: Path, owner: ReportOwner) -> None:
    """Record `owner` in the report `directory`, with the current hashes of its tables."""
    content = asdict(replace(owner, file_hashes=_hash_tables(directory)))
    write_json(directory / OWNER_FILE, json.loads(json.dumps(content, default=str)))


def has_edited_files(directory: Path, owner: ReportOwner) -> bool:
    """Return whether a table of the report `directory` differs from its hash in `owner`."""
    hashes = _hash_tables(directory)
    return any(
        hashes.get(name, expected) != expected for name, expected in owner.file_hashes.items()
    )


def get_next_history_directory(directory: Path, suffix: str = "") -> Path:
    """Return the path of the next numbered version in the history of the report `directory`."""
    history = directory / HISTORY_DIRECTORY
    numbers = [re.match(r"\d+", path.name) for path in history.glob("*")]
    last_number = max((int(match[0]) for match in numbers if match), default=0)
    return history / f"{last_number + 1}{suffix}"


def archive_report(directory: Path) -> Path:
    """Copy the generated files of the report `directory` into its history, and return the copy."""
    destination = get_next_history_directory(directory)
    with write_atomically(destination) as temporary_directory:
        temporary_directory.mkdir()
        for name in GENERATED_NAMES:
            if (directory / name).is_dir():
                shutil.copytree(directory / name, temporary_directory / name)
            elif (directory / name).is_file():
                shutil.copy2(directory / name, temporary_directory / name)
    return destination


def _list_locations(source: str, workdir: Path) -> list[str]:
    return (
        [source, f"./{os.path.relpath(source, workdir)}"]
        if Path(source).is_absolute()
        else [source]
    )


def _is_free(directory: Path) -> bool:
    if not directory.is_dir():
        return not os.path.lexists(directory)
    names = (*GENERATED_NAMES, "audio", HISTORY_DIRECTORY, OWNER_FILE)
    return not any(os.path.lexists(directory / name) for name in names)


def _hash_tables(directory: Path) -> dict[str, str]:
    paths = [directory / name for name in TABLE_FILES]
    return {path.name: compute_file_hash(path) for path in paths if path.is_file()}
