from pathlib import Path

import daphne
import pytest


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    monkeypatch.setenv("DAPHNE_DB", str(tmp_path / "tuning.db"))
    daphne.configure()


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def dc():
    return daphne.DaphneContext()
