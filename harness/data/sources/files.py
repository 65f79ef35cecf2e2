"""List the files of a local corpus."""

import os
from pathlib import Path

from harness.data.audio import AUDIO_SUFFIXES

OUTPUT_DIRECTORIES = ("runs", "reports", "mlruns")  # in case the corpus is also the workdir
HIDDEN_PREFIXES = (".", "~$", "__MACOSX", "__pycache__")


def list_files(root: Path) -> list[Path]:
    """Return the files under `root`, sorted, without hidden files and the harness's outputs.

    Symbolic links are followed, and each directory is listed once.
    """
    files = []
    visited = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited or "pyvenv.cfg" in names:
            subdirectories.clear()
            continue
        visited.add(real_path)
        parent = Path(directory)
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.startswith(HIDDEN_PREFIXES) and not _is_output_directory(parent, name)
        )
        files += [parent / name for name in sorted(names) if not name.startswith(HIDDEN_PREFIXES)]
    return files


def _is_output_directory(parent: Path, name: str) -> bool:
    return name in OUTPUT_DIRECTORIES and (parent / "runs" / "data").is_dir()


def is_audio_file(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES
