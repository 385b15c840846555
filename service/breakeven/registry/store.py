"""The three things that the registry asks of a store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore

from breakeven.errors import InputError, UnavailableError

Location = str | os.PathLike[str]


class Store:
    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)
        if "://" in self.location:
            raise InputError(f"--registry {self.location} must be a folder")
        self._root = Path(location).resolve()
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"--registry {self.location} is a file; it must be a folder")

    def children(self, prefix: str) -> list[str]:
        """The names directly under a prefix, of objects and of further prefixes."""
        if not self._root.exists():
            return []
        with self._translated():
            listing = LocalStore(self._root).list_with_delimiter(prefix or None)
        paths = [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]
        return sorted(path.rsplit("/", 1)[-1] for path in paths)

    def read(self, key: str) -> bytes | None:
        if not self._root.exists():
            return None
        with self._translated():
            try:
                return bytes(LocalStore(self._root).get(key).bytes())
            except FileNotFoundError:
                return None

    def create(self, key: str, content: bytes) -> bool:
        """Write an object whole or not at all. False if it already exists."""
        with self._translated():
            try:
                LocalStore(self._root, mkdir=True).put(key, content, mode="create")
            except AlreadyExistsError:
                return False
            # Without this, a power cut could keep a manifest and lose the arrays written before it.
            with (self._root / key).open("rb+") as written:
                os.fsync(written.fileno())
        return True

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            cause = str(error).splitlines()[0]
            raise UnavailableError(f"the registry {self.location} cannot be used: {cause}") from error
