"""The serve image's packages, as an environment that holds those and no others."""

import os
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import breakeven

pytestmark = pytest.mark.slow

SERVING = Path(__file__).parents[2] / "deploy/serving"
LISTED = [Requirement(line) for line in (SERVING / "requirements.txt").read_text().splitlines() if line[0] != "#"]


def installed_with(requirements):
    names = set()
    for each in requirements:
        needs = map(Requirement, distribution(each.name).requires or ())
        extras = [{"extra": extra} for extra in ("", *each.extras)]
        names |= installed_with(need for need in needs if not need.marker or any(map(need.marker.evaluate, extras)))
        names.add(canonicalize_name(each.name))
    return names


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    packages = [distribution(name) for name in installed_with(LISTED)]
    tops = {package.locate_file(file.parts[0]) for package in packages for file in package.files}
    tops |= {file.locate().parent for file in distribution("breakeven").files if file.name == "METADATA"}
    for top in tops:
        if top.name != "..":
            (site / top.name).symlink_to(top)
    path = {"PYTHONPATH": str(Path(breakeven.__file__).parents[1])}
    return lambda *arguments: subprocess.run(
        [folder / "bin/python", *arguments], env=os.environ | path, capture_output=True, text=True, timeout=600
    )


def test_they_are_all_that_the_server_imports_even_in_a_rare_branch():
    graph = grimp.build_graph(
        "breakeven", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
    homes, have = packages_distributions(), installed_with(LISTED) | {"breakeven"}
    imported = graph.find_upstream_modules("breakeven.api", as_package=True) & homes.keys()
    assert {"numba", "psycopg", "matplotlib"} <= imported
    missing = [name for name in imported if not have & set(map(canonicalize_name, homes[name]))]
    assert [graph.find_shortest_chain("breakeven.api", name, as_packages=True) for name in missing] == []


def test_they_hold_no_training_library():
    assert not installed_with(LISTED) & {"scipy", "scikit-learn", "pandas", "glum", "joblib"}


def test_every_route_works_among_them(python, registry):
    done = python(SERVING / "rehearse.py", registry)
    assert done.returncode == 0, done.stderr


def test_training_among_them_says_which_image_to_use(python, tmp_path):
    done = python("-m", "breakeven", "demo", "--no-serve", "--registry", tmp_path)
    assert done.returncode == 2
    assert "use the full image" in done.stderr
    assert "Traceback" not in done.stderr
