import shutil
from contextlib import closing

import pytest

import breakeven
from breakeven.log.cases import CaseLog
from breakeven.log.periods import Period
from breakeven.log.storage.decision_log import DecisionLog
from breakeven.registry.catalog import Registry
from breakeven.report.live.facts import gather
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


@pytest.fixture
def facts(registry, log):
    def gathered(by="month", period=Period()):  # noqa: B008
        with closing(DecisionLog(log)) as decisions:
            return gather(CaseLog(decisions, Registry(registry), breakeven.load(registry=registry)), period, by)

    return gathered
