"""The published reports agree with the shipped experiments, the code and the manual."""

import shutil
from collections import Counter

import pytest

from harness.experiment.config.loader import load_experiment
from harness.experiment.config.sweep import expand_sweep
from harness.report.audio import NO_AUDIO_MARKER
from harness.report.render import render_report
from harness.results import ExperimentResults, find_report_directories
from tests.support import ROOT
from tools.findings import build_tables

# A report from a user's own run in this checkout has no marker, and is not published.
PUBLISHED_DIRECTORIES = [
    directory
    for directory in find_report_directories(ROOT)
    if (directory / NO_AUDIO_MARKER).exists()
]
MAX_TOTAL_BYTES = 15_000_000


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("directory", PUBLISHED_DIRECTORIES, ids=lambda path: path.name)
def test_published_report_holds_the_trials_of_its_experiment(directory):
    expected = Counter(
        (point.study, settings.family, settings.seed, str(point.factors), str(budget))
        for point in expand_sweep(load_experiment(directory.name))
        for settings in [point.settings]
        for budget in [settings.export_experiment().get("budget")]
    )
    published = Counter(
        (entry.study, settings["family"], seed, str(entry.factors), str(settings.get("budget")))
        for entry in ExperimentResults.load(directory).entries
        for settings in [entry.details["settings"]]
        for seed in [entry.results[0]["seed"]]
        if not entry.is_tuning
    )
    assert published == expected


def test_published_reports_are_small_and_hold_no_audio():
    assert {"an4", "quickstart"} <= {directory.name for directory in PUBLISHED_DIRECTORIES}
    reports = list(map(read_files, PUBLISHED_DIRECTORIES))
    assert sum(len(content) for files in reports for content in files.values()) < MAX_TOTAL_BYTES
    for files in reports:
        assert not any(name.startswith("audio/") for name in files)
        assert b"<audio" not in files["index.html"]


def test_redrawing_a_published_report_changes_no_text_and_is_deterministic(tmp_path):
    """Figures are compared between two renderings, since their bytes depend on the fonts."""
    source = min(PUBLISHED_DIRECTORIES, key=lambda path: (path / "README.md").stat().st_size)
    directory = shutil.copytree(source, tmp_path / "report")
    renderings = []
    for _ in range(2):
        render_report(ExperimentResults.load(directory), directory)
        renderings.append(read_files(directory))
    assert renderings[0] == renderings[1]
    published_files = read_files(source)
    assert renderings[0].keys() == published_files.keys()
    for name, content in published_files.items():
        assert name.startswith(("figures/", "index", ".")) or renderings[0][name] == content, name


def test_findings_and_readme_give_the_published_numbers():
    tables = build_tables()
    assert tables[0] in (ROOT / "README.md").read_text()
    for table in tables:
        assert table in (ROOT / "docs/findings.md").read_text()
