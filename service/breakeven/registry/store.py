"""The registry's storage: list, read and create-if-absent, on a folder or a prefix of an S3 bucket."""

import errno
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from breakeven.errors import InputError, UnavailableError, option

Location = str | os.PathLike[str]

# S3's read timeout. Nothing is received during an upload, so an upload gets extra time for its size.
SILENCE_SECONDS = 30.0
SLOWEST_BYTES_PER_SECOND = 100_000
RETRY_SECONDS = 10.0
CONFLICT_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4, 8, 15)

_NO_HARD_LINKS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_S3 = re.compile(r"s3://(?P<bucket>[A-Za-z0-9][A-Za-z0-9._-]+)(?P<prefix>(?:/(?!\.\.?(?:/|$))[\w.=+@-]+)*)/?", re.ASCII)
_ENDPOINT = re.compile(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", re.ASCII)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class Store:
    """Write-once objects by key, in a folder or an S3 bucket. A failure raises `UnavailableError`."""

    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)
        with self._reporting_unavailable():
            self._backend = _Bucket(self.location) if "://" in self.location else _Folder(self.location)

    def children(self, prefix: str) -> list[str]:
        """List the names of the objects and prefixes directly under a prefix."""
        with self._reporting_unavailable():
            return sorted(self._backend.children(prefix))

    def read(self, key: str) -> bytes | None:
        """Return an object's bytes, or None if there is no such key."""
        with self._reporting_unavailable(), suppress(FileNotFoundError):
            return self._backend.read(key)
        return None

    def create(self, key: str, content: bytes) -> bool:
        """Write a new object atomically. Return False if the key already exists."""
        with self._reporting_unavailable():
            return self._backend.create(key, content)

    @contextmanager
    def _reporting_unavailable(self) -> Iterator[None]:
        """Turn a storage error into `UnavailableError`, with no credentials in its message."""
        try:
            yield
        except (BaseError, OSError) as error:
            cause = " ".join(str(error).partition("\n\nDebug source")[0].split())
            # S3 answers in XML, which can quote the request's signature and key id.
            cause = re.sub(r"<\?xml.*?<Code>(\w+)</Code>.*", r"\1", cause)
            raise UnavailableError(f"the registry {self.location} cannot be used: {cause}") from error


class _Folder:
    """A store in a local folder."""

    def __init__(self, location: str) -> None:
        self._root = Path(location).resolve()
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"{option('registry')} {location} is a file; it must be a folder")

    def children(self, prefix: str) -> list[str]:
        try:
            return [path.name for path in (self._root / prefix).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read(self, key: str) -> bytes:
        return (self._root / key).read_bytes()

    def create(self, key: str, content: bytes) -> bool:
        """Create a file atomically and durably: sync its content, link it into place, then sync its folders."""
        path = self._root / key
        top = next(folder for folder in (self._root, *self._root.parents) if folder.exists())
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".draft-{uuid.uuid4().hex}")
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            created = _link_if_absent(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        # Sync every folder up to the root, since another publisher may have made one and not synced it yet.
        for folder in path.parents[: path.parents.index(top) + 1]:
            _sync_folder(folder)
        return created


def _link_if_absent(draft: Path, path: Path) -> bool:
    """Hard-link `draft` to `path`, or return False if that exists. Unlike a rename, a link never replaces a file."""
    try:
        os.link(draft, path)
    except FileExistsError:
        # NFS retries a call whose reply was lost, and the retry then finds the link that the first call made.
        return path.samefile(draft)
    except OSError as error:
        if error.errno in _NO_HARD_LINKS:
            raise OSError(
                "its file system has no hard links, which keep publishers from overwriting each other. "
                "Use a folder on a local disk or NFS, or s3://BUCKET/PREFIX"
            ) from error
        raise
    return True


def _sync_folder(folder: Path) -> None:
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # A network mount that leaves its folders to the server has nothing to sync.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)


class _Bucket:
    """A store in an S3 bucket. Keys, region and endpoint come from the usual AWS variables, or the machine's role."""

    def __init__(self, location: str) -> None:
        if not (match := _S3.fullmatch(location)):
            raise InputError(
                f"{option('registry')} must be a folder, or s3://BUCKET/PREFIX in letters, digits and . _ - "
                "with no keys in it"
            )
        variable = next((name for name in _ENDPOINT_VARIABLES if name in os.environ), None)
        if variable and not _ENDPOINT.fullmatch(os.environ[variable]):
            raise InputError(f"{variable} must be an address such as https://HOST:PORT")
        self._bucket, self._prefix = match["bucket"], match["prefix"].lstrip("/") or None
        self._allow_http = bool(variable and os.environ[variable].startswith("http://"))
        self._objects = self._client()
        self._conditional_writes_checked = False

    def children(self, prefix: str) -> list[str]:
        listing = self._objects.list_with_delimiter(prefix or None)
        paths = [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]
        return [path.rsplit("/", 1)[-1] for path in paths]

    def read(self, key: str) -> bytes:
        return bytes(self._objects.get(key).bytes())

    def create(self, key: str, content: bytes) -> bool:
        """Write an object unless its key exists. The first call checks that the server honours that condition."""
        if not self._conditional_writes_checked:
            # Some S3-compatible servers accept the condition and overwrite all the same.
            if self._put_if_absent(".create-check", b"") and self._put_if_absent(".create-check", b""):
                raise InputError(
                    "this S3 server ignores If-None-Match, so two publishers could overwrite each other. "
                    "Use one that supports conditional writes"
                )
            self._conditional_writes_checked = True
        return self._put_if_absent(key, content)

    def _put_if_absent(self, key: str, content: bytes) -> bool:
        """Make a conditional write, and return whether the object is ours, allowing for retries and conflicts."""
        writer = uuid.uuid4().hex
        uploads = self._client(sending_seconds=len(content) / SLOWEST_BYTES_PER_SECOND)
        for pause in (0, *CONFLICT_PAUSES):
            time.sleep(pause)
            with suppress(AlreadyExistsError):
                uploads.put(key, content, mode="create", attributes={"writer": writer})
                return True
            # A write that succeeded but got an error is retried, and the retry finds our own object.
            # With no object there, the answer was a 409: another write was under way, and may yet fail.
            with suppress(FileNotFoundError):
                return self._objects.get(key, options={"head": True}).attributes.get("writer") == writer
        raise OSError(f"S3 keeps answering that another write to {key} is under way; try again later")

    def _client(self, sending_seconds: float = 0) -> S3Store:
        return S3Store(
            self._bucket,
            prefix=self._prefix,
            client_options={
                "allow_http": self._allow_http,
                "read_timeout": timedelta(seconds=SILENCE_SECONDS + sending_seconds),
                # The limit on a whole transfer cannot be switched off.
                "timeout": timedelta(days=1),
            },
            # By default an outage would hold each call for three minutes.
            retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=RETRY_SECONDS + sending_seconds)},
        )
