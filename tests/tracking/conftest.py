import shutil

import pytest

from harness.tracking.store import Store
from tests.support import ROOT


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Copying a database is much faster than creating one."""
    store = Store(tmp_path_factory.mktemp("empty"))
    store.connect()
    return store.database_path


@pytest.fixture
def store(tmp_path, empty_database):
    """An empty store in a workdir that holds the stored report `tiny` and its trial."""
    store = Store(shutil.copytree(ROOT / "tests/stored/v1", tmp_path / "workdir"))
    shutil.copy(empty_database, store.database_path)
    return store
