"""A folder's writes, and S3's faults as played by a mock. `test_s3.py` has a real server."""

import errno
import os
import stat
from pathlib import Path

import pytest

from breakeven import UnavailableError
from breakeven.registry import store
from breakeven.registry.store import Store
from support.processes import cli
from support.s3 import BUCKET, mock_s3

pytestmark = pytest.mark.slow


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_power_cut_finds_no_name_without_its_content_and_loses_nothing_written(tmp_path, monkeypatch):
    on_disk, fsync, link = {}, os.fsync, os.link

    def sync(descriptor):
        fsync(descriptor)
        status = os.fstat(descriptor)
        is_folder = stat.S_ISDIR(status.st_mode)
        on_disk[status.st_ino] = [entry.name for entry in os.scandir(descriptor)] if is_folder else status.st_size

    def link_if_synced(draft, path):
        assert on_disk[Path(draft).stat().st_ino] == len(b"content")
        link(draft, path)

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "link", link_if_synced)
    for key in ("m/versions/1/a", "m/versions/1/b", "m/history/1", "n/versions/1/a"):
        assert Store(tmp_path / "new/models").create(key, b"content")
        assert all(path.name in on_disk[path.parent.stat().st_ino] for path in tmp_path.rglob("*"))


def test_a_file_is_never_replaced_and_no_draft_stays(tmp_path):
    assert [Store(tmp_path).create("a", content) for content in (b"first", b"second")] == [True, False]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"first"}


@pytest.mark.parametrize("step", ["fsync", "link"])
def test_a_write_that_fails_leaves_nothing(tmp_path, monkeypatch, step):
    monkeypatch.setattr(os, step, failing(errno.ENOSPC))
    with pytest.raises(UnavailableError, match="No space left"):
        Store(tmp_path).create("a", b"content")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_mount_without_hard_links_is_named(registry, monkeypatch, number):
    monkeypatch.setattr(os, "link", failing(number))
    result = cli("policy", "--cost-fp", 1, "--registry", registry)
    assert result.status == 1
    assert f"{registry} cannot be used: its file system has no hard links" in result.err


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setattr(store, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.5)
    monkeypatch.setattr(store, "CONFLICT_PAUSES", (0.01,) * 3)
    with mock_s3(monkeypatch) as server:
        yield server


def test_a_transfer_may_take_longer_than_a_silence(s3):
    s3.bytes_per_second, content = 1_000_000, os.urandom(2_000_000)
    bucket = Store(f"s3://{BUCKET}")
    assert bucket.create("a", content)
    assert bucket.read("a") == content
    assert s3.requests.count(("PUT", "a")) == s3.requests.count(("GET", "a")) == 1


def test_a_slow_upload_that_ends_in_an_error_is_sent_again(s3):
    s3.bytes_per_second, s3.refusals = 1_000_000, [503]
    assert Store(f"s3://{BUCKET}").create("a", bytes(700_000))
    assert s3.objects["a"] == bytes(700_000)


def test_a_silent_server_is_given_up_on(s3):
    s3.answering.clear()
    bucket = Store(f"s3://{BUCKET}")
    for call in (lambda: bucket.read("a"), lambda: bucket.create("a", bytes(40_000_000))):
        with pytest.raises(UnavailableError, match="cannot be used"):
            call()
    assert s3.requests == [("GET", "a"), ("PUT", ".create-check")]


def test_a_conflict_is_tried_again(s3):
    bucket = Store(f"s3://{BUCKET}")
    s3.refusals = [409, 409]
    assert bucket.create("a", b"ours")
    s3.refusals = [409]
    assert not bucket.create("a", b"theirs")
    assert s3.objects["a"] == b"ours"
    s3.refusals = [409] * 4
    with pytest.raises(UnavailableError, match="another write to b is under way"):
        bucket.create("b", b"")
