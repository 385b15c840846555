import shutil

import pytest
from hypothesis import HealthCheck, settings

import breakeven
from support.samples import LOANS, REVIEW_COSTS, grades, loans

# `pytest --hypothesis-profile fuzz` looks for new faults; the default run is the same every time.
settings.register_profile(
    "default",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "fuzz", settings.get_profile("default"), max_examples=1000, derandomize=False, print_blob=True
)


@pytest.fixture(scope="session")
def shared_registry(tmp_path_factory):
    """Read only. `loans` has two costs, `amounts` per-row costs, `review` three actions, `grades` three classes."""
    path = tmp_path_factory.mktemp("registry")
    quick = {"registry": path, "folds": 3}
    breakeven.train(loans(), **LOANS, name="loans", model="boosting", **quick)
    per_row = LOANS | {"cost_fp": 200, "cost_fn": "0.75*amount"}
    breakeven.train(loans(), **per_row, name="amounts", model="logistic", ignore="amount", **quick)
    breakeven.train(
        loans(), target="status", positive="bad", costs=REVIEW_COSTS, name="review", model="spline", **quick
    )
    breakeven.train(grades(), target="grade", name="grades", model="logistic", **quick)
    return path


@pytest.fixture
def registry(shared_registry, tmp_path):
    """A registry of this test's own, which holds only `loans`."""
    shutil.copytree(shared_registry / "loans", tmp_path / "models" / "loans")
    return tmp_path / "models"
