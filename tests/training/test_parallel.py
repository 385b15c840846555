import os

import pytest

import breakeven
from breakeven.training import parallel
from support.samples import LOANS, loans

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")


@pytest.fixture
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


def test_one_core_of_a_larger_host_starts_no_worker(one_core):
    assert set(parallel.run_fits([os.getpid] * 4, cells=10**9)) == {os.getpid()}


def test_worker_processes_give_the_same_model(monkeypatch):
    def predictions():
        return breakeven.train(loans(), **LOANS, model=["spline", "boosting"], folds=2, registry=None).predict(
            loans(20)
        )

    alone = predictions()
    monkeypatch.setattr(parallel, "CELLS_WORTH_A_PROCESS", 0)
    assert predictions() == alone
