import shutil

import pytest

import harness
from harness.api.planning import plan_experiment
from harness.experiment.config.loader import load_experiment
from tests import support

# Enough to produce every file of a trial, not to learn.
BRIEF = {
    "budget": {"parameters": None, "steps": 2},
    "training": {"dev_checks": 1},
    "decode": {"beam": 1},
    "evaluation": {"timed_seconds": 0.1, "diagnosed_seconds": 0},
}


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    return support.write_corpus(tmp_path_factory.mktemp("corpora") / "small", per_speaker=2)


@pytest.fixture
def corpus_copy(small_corpus, tmp_path):
    return shutil.copytree(small_corpus, tmp_path / "copy")


@pytest.fixture
def run_briefly(inline_jobs, small_corpus, tmp_path):
    """A function like `harness.run`, in tmp_path. `file` is merged into the experiment file."""

    def run_experiment(overrides=(), file=None, directory=tmp_path, **options):
        path = support.write_experiment(directory, small_corpus, **BRIEF | (file or {}))
        return harness.run(path, overrides, **{"workdir": tmp_path} | options)

    return run_experiment


@pytest.fixture(scope="session")
def planning_workdir(tmp_path_factory):
    """Shared by tests that only plan, so that the corpus is prepared once."""
    return tmp_path_factory.mktemp("planning")


@pytest.fixture
def plan_trials(experiment, planning_workdir):
    """A function that returns the trials of the tiny experiment under these overrides."""

    def list_trials(overrides=(), device_type="cpu", **file):
        loaded = load_experiment(str(experiment(**file)), overrides)
        return plan_experiment(loaded, (), planning_workdir, device_type).trials

    return list_trials
