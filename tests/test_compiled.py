import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import json, os, sys
if sys.argv[1] == "read-only":
    os.access = lambda *_: False  # Permissions do not bind root, who may be running the tests.
from breakeven.compiled import kernel

@kernel
def double(x):
    return 2 * x

print(double(json.loads(sys.argv[2])), len(double.stats.cache_hits))
"""


@pytest.fixture
def run(tmp_path):
    """Gives the kernel's answer, and how often the cache had it."""
    (tmp_path / "program.py").write_text(PROGRAM)
    places = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path), "HOME": str(tmp_path)}

    def run(*arguments):
        command = [sys.executable, tmp_path / "program.py", *arguments]
        return subprocess.check_output(command, env=os.environ | places, text=True).split()

    return run


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_cache_file_is_compiled_again(run, tmp_path, kind, kept):
    run("writable", "2")
    (file,) = tmp_path.rglob(f"*.{kind}")
    os.truncate(file, int(kept * file.stat().st_size))
    assert [run(cache, "2") for cache in ("read-only", "writable", "writable")] == [["4", "0"], ["4", "0"], ["4", "1"]]


def test_a_read_only_cache_is_used_where_it_is(run, tmp_path):
    assert run("writable", "2") == ["4", "0"]
    files = sorted(tmp_path.rglob("*"))
    assert run("read-only", "2") == ["4", "1"]
    assert run("read-only", "2.5") == ["5.0", "0"]
    assert sorted(tmp_path.rglob("*")) == files


def test_a_change_to_a_kernel_reaches_those_that_call_it(tmp_path):
    header = "from breakeven.compiled import kernel\n"
    (tmp_path / "outer.py").write_text(
        f"{header}from inner import inner\n@kernel\ndef outer(): return inner()\nprint(outer())"
    )
    for value in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{header}@kernel\ndef inner(): return {value}")
        assert subprocess.check_output([sys.executable, tmp_path / "outer.py"], text=True).strip() == value
