"""Give numba a cache directory where it has none, since it then fails on import of a kernel."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def ensure_numba_cache_directory() -> None:
    """Set NUMBA_CACHE_DIR to a temporary directory if the package and the home are read-only."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    directories = [Path(__file__).with_name("__pycache__"), Path(user_cache, "numba")]
    if not os.environ.get("NUMBA_CACHE_DIR") and not any(map(_can_create_files, directories)):
        # The cache holds pickles, so its directory must be private and unpredictable.
        os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="harness-numba-")
        atexit.register(shutil.rmtree, os.environ["NUMBA_CACHE_DIR"], ignore_errors=True)


def _can_create_files(directory: Path) -> bool:
    nearest = next(filter(os.path.exists, [directory, *directory.parents]))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
