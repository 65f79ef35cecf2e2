import os
import subprocess
import sys
import zipfile
from pathlib import Path

from harness import numba_cache
from tests.support import ROOT


def test_the_wheel_contains_every_file_of_the_package_and_the_shipped_experiments(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    files = [path for path in (ROOT / "harness").rglob("*.*") if "__pycache__" not in path.parts]
    assert [path for path in files if not (site / path.relative_to(ROOT)).is_file()] == []
    script = (
        "from harness.experiment.config.loader import load_experiment;"
        "print(load_experiment('quickstart').path)"
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert Path(output.strip()).is_relative_to(site)


def test_numba_gets_a_private_cache_directory_only_in_a_read_only_install(monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    numba_cache.ensure_numba_cache_directory()
    assert not os.environ["NUMBA_CACHE_DIR"]
    monkeypatch.setattr(os, "access", lambda *_: False)
    numba_cache.ensure_numba_cache_directory()
    assert Path(os.environ["NUMBA_CACHE_DIR"]).stat().st_mode & 0o777 == 0o700
