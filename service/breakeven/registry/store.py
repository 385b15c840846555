"""The three things that the registry asks of a store: a folder, or a prefix of an S3 bucket."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, S3Store

from breakeven.errors import InputError, UnavailableError

Location = str | os.PathLike[str]

_S3 = re.compile(r"s3://(?P<bucket>[A-Za-z0-9][A-Za-z0-9._-]+)(?P<prefix>(?:/(?!\.\.?(?:/|$))[\w.=+@-]+)*)/?", re.ASCII)
_ENDPOINT = re.compile(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", re.ASCII)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class Store:
    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)
        with self._translated():
            self._place = _Bucket(self.location) if "://" in self.location else _Folder(self.location)

    def children(self, prefix: str) -> list[str]:
        """The names directly under a prefix, of objects and of further prefixes."""
        with self._translated():
            if (objects := self._place.objects) is None:
                return []
            listing = objects.list_with_delimiter(prefix or None)
        paths = [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]
        return sorted(path.rsplit("/", 1)[-1] for path in paths)

    def read(self, key: str) -> bytes | None:
        with self._translated(), suppress(FileNotFoundError):
            if (objects := self._place.objects) is not None:
                return bytes(objects.get(key).bytes())
        return None

    def create(self, key: str, content: bytes) -> bool:
        """Write an object whole or not at all. False if it already exists."""
        with self._translated():
            return self._place.create(key, content)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            cause = " ".join(str(error).partition("\n\nDebug source")[0].split())
            # S3 answers in XML, which can quote the request's signature and key id.
            cause = re.sub(r"<\?xml.*?<Code>(\w+)</Code>.*", r"\1", cause)
            raise UnavailableError(f"the registry {self.location} cannot be used: {cause}") from error


class _Folder:
    def __init__(self, location: str) -> None:
        self._root = Path(location).resolve()
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"--registry {location} is a file; it must be a folder")

    @property
    def objects(self) -> LocalStore | None:
        return LocalStore(self._root) if self._root.exists() else None

    def create(self, key: str, content: bytes) -> bool:
        try:
            LocalStore(self._root, mkdir=True).put(key, content, mode="create")
        except AlreadyExistsError:
            return False
        # Without this, a power cut could keep a manifest and lose the arrays written before it.
        with (self._root / key).open("rb+") as written:
            os.fsync(written.fileno())
        return True


class _Bucket:
    """Keys, region and endpoint come from the usual AWS variables, or from the machine's role."""

    def __init__(self, location: str) -> None:
        if not (match := _S3.fullmatch(location)):
            raise InputError(
                "--registry must be a folder, or s3://BUCKET/PREFIX in letters, digits and . _ - with no keys in it"
            )
        variable = next((name for name in _ENDPOINT_VARIABLES if name in os.environ), None)
        if variable and not _ENDPOINT.fullmatch(os.environ[variable]):
            raise InputError(f"{variable} must be an address such as https://HOST:PORT")
        self.objects = S3Store(
            match["bucket"],
            prefix=match["prefix"].lstrip("/") or None,
            client_options={"allow_http": bool(variable and os.environ[variable].startswith("http://"))},
            # By default an outage would hold each call for three minutes.
            retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=10)},
        )
        self._trusted = False

    def create(self, key: str, content: bytes) -> bool:
        if not self._trusted:
            # Some S3-compatible servers accept the condition and overwrite all the same.
            if self._put(".create-check", b"") and self._put(".create-check", b""):
                raise InputError(
                    "this S3 server ignores If-None-Match, so two publishers could overwrite each other. "
                    "Use one that supports conditional writes"
                )
            self._trusted = True
        return self._put(key, content)

    def _put(self, key: str, content: bytes) -> bool:
        writer = uuid.uuid4().hex
        try:
            self.objects.put(key, content, mode="create", attributes={"writer": writer})
        except AlreadyExistsError:
            # A write that landed but was answered with an error is retried, and then meets itself.
            return self.objects.get(key, options={"head": True}).attributes.get("writer") == writer
        return True
