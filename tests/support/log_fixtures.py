"""Fixtures for a log on each database, shared by the tests of the log and of monitoring."""

import pytest

from support.postgres import running_postgres
from support.traffic import client_of


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    return str(tmp_path / "decisions.db")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, sqlite):
    return sqlite if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def client(shared_registry, location):
    """On each database in turn."""
    with client_of(shared_registry, log=location, default_model="loans") as client:
        yield client


@pytest.fixture
def quick_client(shared_registry, sqlite):
    """For what does not depend on the database."""
    with client_of(shared_registry, log=sqlite, default_model="loans") as client:
        yield client
