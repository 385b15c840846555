"""Fixtures for the simulated lender, shared by the tests of the live figures and of the live report."""

import shutil

import pytest

import breakeven
from breakeven.log.storage.decision_log import DecisionLog
from support.lender import LENDER, loans_between


@pytest.fixture(scope="session")
def lender(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lender")
    options = {"cost_fp": 1, "cost_fn": 6, "model": "logistic", "folds": 3}
    breakeven.train(loans_between(900, 400, 8000, seed=0), **LENDER, **options, name="lender", registry=folder)
    return folder


@pytest.fixture
def registry(lender, tmp_path):
    return shutil.copytree(lender, tmp_path / "models")


@pytest.fixture
def log(tmp_path):
    DecisionLog(path := str(tmp_path / "decisions.db"), create=True)
    return path
