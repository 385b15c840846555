import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import breakeven
from breakeven import DamagedError, InputError, NotFoundError
from breakeven.registry.catalog import Registry
from support.manifests import CONTENTS

FILES = {"a": b"1", "b": b"2"}

KILLED_AT_A_WRITE = """
import os, sys
from breakeven.registry.catalog import Registry
from breakeven.registry.store import Store
from support.manifests import CONTENTS

create, left = Store.create, int(sys.argv[2])
def dying(*arguments):
    global left
    if not left:
        os._exit(9)
    left -= 1
    return create(*arguments)
Store.create = dying
Registry(sys.argv[1]).add("m", CONTENTS, {"a": b"1", "b": b"2"}).version
"""


@pytest.mark.parametrize("writes", range(5))
def test_a_publisher_killed_at_any_write_leaves_all_or_nothing(writes, tmp_path):
    status = subprocess.run(
        [sys.executable, "-c", KILLED_AT_A_WRITE, tmp_path, str(writes)], cwd=Path(__file__).parent.parent
    ).returncode
    registry, landed = Registry(tmp_path), writes > len(FILES)
    assert status == (9 if writes < 4 else 0)
    assert (registry.names(), registry.versions("m")) == ((["m"], [1]) if landed else ([], []))
    following = registry.add("m", CONTENTS, FILES).version
    assert registry.live("m") == (1 if landed else following)
    assert registry.file(registry.manifest("m"), "b") == b"2"


def test_publishers_at_once_all_land(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda n: Registry(tmp_path).add("m", CONTENTS, {"a": bytes([n])}).version, range(24)))
    registry = Registry(tmp_path)
    assert sorted(versions) == registry.versions("m") == list(range(1, 25))
    assert [registry.file(registry.manifest("m", version), "a")[0] for version in versions] == list(range(24))
    assert len(registry.history("m")) == 1


def test_each_rollback_walks_one_release_further_back(tmp_path):
    registry = Registry(tmp_path)
    assert [registry.add("m", CONTENTS, FILES).version for _ in range(4)] == [1, 2, 3, 4]
    assert registry.live("m") == 1
    for version in (3, 3, 2, 4):
        registry.promote("m", version, "because")
    assert [registry.rollback("m") for _ in range(3)] == [2, 3, 1]
    with pytest.raises(InputError, match="no earlier release"):
        registry.rollback("m")
    with pytest.raises(NotFoundError, match="it has: 1, 2, 3, 4"):
        registry.promote("m", 9)
    assert [release.version for release in registry.history("m")] == [1, 3, 2, 4, 2, 3, 1]


@pytest.mark.parametrize("damage", [lambda b: b[:-40], lambda b: b.replace(b"2", b"3", 2), lambda b: b"[]", None])
@pytest.mark.parametrize("file", ["manifest.json", "scorer.npz", "test.npz"])
def test_a_damaged_file_is_refused_by_name(registry, file, damage):
    breakeven.policy(registry=registry, cost_fn=2, promote=True)
    path = registry / "loans/versions/2" / file
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(DamagedError, match=f"versions/2/{file}"):
        breakeven.load(registry=registry)
    assert Registry(registry).rollback("loans") == 1


def test_a_newer_format_is_refused_by_name(registry):
    path = registry / "loans/versions/1/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(DamagedError, match=r"manifest.json is in format 99.*upgrade"):
        breakeven.load(registry=registry)


def test_strays_in_the_folder_are_not_models(registry):
    (registry / "README.md").write_text("notes")
    (registry / "loans/versions/.DS_Store").touch()
    assert Registry(registry).names() == ["loans"]
    assert breakeven.load(registry=registry).version == 1
