"""Names, versions and release history. This reads no arrays, so it is quick to import."""

import getpass
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from itertools import count
from typing import Literal

from breakeven.errors import DamagedError, InputError, NotFoundError, option
from breakeven.registry.manifest import Contents, Manifest, checksum, seal, unseal
from breakeven.registry.store import Location, Store

DEFAULT_REGISTRY = "models"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class Release:
    version: int
    action: Literal["promote", "rollback"]
    at: str
    by: str
    reason: str


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{option('name')} {name} must be up to 100 letters, digits, dots, dashes or underscores, "
            "and start with a letter or digit"
        )
    return name


def name_from(stem: str | None) -> str:
    """The nearest valid name to a file's stem."""
    return re.sub(r"[^A-Za-z0-9._-]+", "_", stem or "").strip("._-")[:100] or "model"


class Registry:
    def __init__(self, location: Location = DEFAULT_REGISTRY) -> None:
        self.store = Store(location)

    def names(self) -> list[str]:
        return [name for name in self.store.children("") if _NAME.fullmatch(name) and self._first(name)]

    def resolve(self, name: str | None) -> str:
        """The name given if it exists, or the only one if none is given."""
        if name is not None and self._first(check_name(name)):
            return name
        names = self.names()
        if not names:
            raise NotFoundError(f"the registry {self.store.location} holds no model; run `breakeven train` first")
        if name is not None:
            raise NotFoundError(f"{option('name')} {name} is not in the registry, which holds: {', '.join(names)}")
        if len(names) > 1:
            raise InputError(f"give {option('name')}, since the registry holds several models: {', '.join(names)}")
        return names[0]

    def versions(self, name: str) -> list[int]:
        return [number for number in self._claimed(name) if self._is_whole(name, number)]

    def history(self, name: str) -> list[Release]:
        return [self._release(name, entry) for entry in self._entries(name)]

    def live(self, name: str) -> int:
        """The last release. A first version is live even before its entry is written."""
        if entries := self._entries(name):
            return self._release(name, entries[-1]).version
        if first := self._first(name):
            return first
        raise NotFoundError(f"the registry holds no version of {name}")

    def manifest(self, name: str, version: int | None = None) -> Manifest:
        """Of the live version unless one is named."""
        number = self.live(name) if version is None else version
        key = _key(name, number, "manifest.json")
        if (content := self.store.read(key)) is not None:
            # The place is what names a version, so a model's folder can be copied under another name.
            return replace(unseal(content, self._path(key)), name=name, version=number)
        if version is None:
            raise DamagedError(f"{self._path(key)} is missing, though that version is live")
        raise NotFoundError(f"{name} has no such version; it has: {', '.join(map(str, self.versions(name)))}")

    def file(self, manifest: Manifest, file: str) -> bytes:
        key = _key(manifest.name, manifest.version, file)
        content = self.store.read(key)
        if content is None or checksum(content) != manifest.files[file]:
            fault = "is missing" if content is None else "is damaged: it does not match its checksum"
            raise DamagedError(f"{self._path(key)} {fault}. Restore it, or use another version")
        return content

    def add(self, name: str, contents: Contents, files: Mapping[str, bytes]) -> Manifest:
        """Publish a version. Its first file claims the number, and its manifest makes it exist."""
        (first, first_content), *others = files.items()
        numbers = count(max(self._claimed(check_name(name)), default=0) + 1)
        number = next(n for n in numbers if self.store.create(_key(name, n, first), first_content))
        checksums = {file: checksum(content) for file, content in files.items()}
        sealed = seal(contents, name=name, version=number, created=_now(), files=checksums)
        # Nothing is published that could not be read back.
        manifest = unseal(sealed, self._path(_key(name, number, "manifest.json")))
        for file, content in (*others, ("manifest.json", sealed)):
            if not self.store.create(key := _key(name, number, file), content):
                raise DamagedError(f"{self._path(key)} was written by something else; try again")
        if not self._entries(name):
            self._record(name, 0, self.live(name), "promote", "first version")
        return manifest

    def promote(self, name: str, version: int, reason: str = "") -> None:
        self._verify(name, version)
        while True:
            entries = self._entries(name)
            if entries and self._release(name, entries[-1]).version == version:
                return
            if self._record(name, max(entries, default=0), version, "promote", reason):
                return

    def rollback(self, name: str, reason: str = "") -> int:
        """Undo the latest promotion that still stands, and return the version that is live again."""
        while True:
            entries = self._entries(name)
            standing: list[int] = []
            for release in (self._release(name, entry) for entry in entries):
                standing = standing[:-1] if release.action == "rollback" else [*standing, release.version]
            if len(standing) < 2:
                raise InputError(
                    f"{name} has no earlier release to roll back to; `breakeven promote` picks any version"
                )
            self._verify(name, standing[-2])
            if self._record(name, entries[-1], standing[-2], "rollback", reason):
                return standing[-2]

    def _verify(self, name: str, version: int) -> None:
        manifest = self.manifest(name, version)
        for file in manifest.files:
            self.file(manifest, file)

    def _record(self, name: str, after: int, version: int, action: Literal["promote", "rollback"], reason: str) -> bool:
        by = "unknown"
        with suppress(KeyError, OSError):
            by = getpass.getuser()
        release = Release(version, action, _now(), by, reason)
        return self.store.create(_entry_key(name, after + 1), json.dumps(asdict(release)).encode())

    def _release(self, name: str, entry: int) -> Release:
        key = _entry_key(name, entry)
        with suppress(ValueError, TypeError):
            release = Release(**json.loads(self.store.read(key) or b""))
            if type(release.version) is int:
                return release
        raise DamagedError(f"{self._path(key)} is damaged; restore it")

    def _entries(self, name: str) -> list[int]:
        files = self.store.children(f"{name}/history")
        return [int(file[:8]) for file in files if re.fullmatch(r"\d{8}\.json", file, re.ASCII)]

    def _claimed(self, name: str) -> list[int]:
        # A stray file beside the models, such as a README, cannot be listed as if it were a folder.
        folders = self.store.children(f"{name}/versions") if "versions" in self.store.children(name) else []
        return sorted(int(folder) for folder in folders if folder.isascii() and folder.isdigit())

    def _is_whole(self, name: str, version: int) -> bool:
        return "manifest.json" in self.store.children(f"{name}/versions/{version}")

    def _first(self, name: str) -> int | None:
        return next((number for number in self._claimed(name) if self._is_whole(name, number)), None)

    def _path(self, key: str) -> str:
        return f"{self.store.location.rstrip('/')}/{key}"


def _key(name: str, version: int, file: str) -> str:
    return f"{name}/versions/{version}/{file}"


def _entry_key(name: str, entry: int) -> str:
    return f"{name}/history/{entry:08}.json"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
