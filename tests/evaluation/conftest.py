from functools import cache

import pytest

from harness.conformance.synthetic import create_tiny_model, overfit_model
from harness.data.options import DataOptions
from harness.data.prepare import prepare_corpus


@pytest.fixture(scope="session")
def get_trained_model():
    """Returns a tiny model of a family that has learned the tones. Tests must not change it."""
    return cache(lambda family: overfit_model(create_tiny_model(family, {}, {}), 80))


@pytest.fixture(scope="session")
def corpus(tone_corpus, tmp_path_factory):
    return prepare_corpus(DataOptions(source=str(tone_corpus)), tmp_path_factory.mktemp("cache"))
