"""Names, versions and release history. This reads no arrays, so it is quick to import."""

import getpass
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from breakeven.errors import DamagedError, InputError, NotFoundError, option
from breakeven.registry.history import Canary, Release, read_release, standing, write_release
from breakeven.registry.manifest import Contents, Manifest, checksum, seal, unseal
from breakeven.registry.store import Location, Store

DEFAULT_REGISTRY = "models"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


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
        return self.released(name)[0]

    def released(self, name: str) -> tuple[int, Canary | None]:
        """The live version, and any canary beside it. A first version is live even before its entry is written."""
        return self._released(name, self._entries(name))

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
            self._record(name, 0, Release(self.live(name), "promote", _now(), _user(), "first version"))
        return manifest

    def promote(
        self,
        name: str,
        version: int,
        reason: str = "",
        *,
        share: float = 1,
        guard: Callable[[int], Sequence[str]] = lambda live: (),
    ) -> None:
        """With a `share` under 1, as a canary. Any earlier canary ends.

        `guard` is given the live version, again if another release comes first. It raises, or says what was forced.
        """
        if not 0 < share <= 1:
            raise InputError(f"{option('share')} must be above 0 and at most 1, such as 0.1 for 10% of the requests")
        self._verify(name, version)
        canary = Canary(version, float(share)) if share < 1 else None
        while True:
            entries = self._entries(name)
            live, beside = self._released(name, entries)
            if canary and version == live:
                raise InputError(f"{name} version {version} is live already, so it cannot be a canary; name another")
            serving = live if canary else version
            if entries and (serving, canary) == (live, beside):
                return
            forced = tuple(guard(live))
            release = Release(serving, "canary" if canary else "promote", _now(), _user(), reason, canary, forced)
            if self._record(name, max(entries, default=0), release):
                return

    def rollback(self, name: str, reason: str = "") -> int:
        """End the canary, or else undo the latest promotion that still stands. Returns the version that is live."""
        while True:
            entries = self._entries(name)
            history = [self._release(name, entry) for entry in entries]
            if history and history[-1].canary:
                version = history[-1].version
            elif earlier := standing(history)[:-1]:
                self._verify(name, version := earlier[-1])
            else:
                raise InputError(
                    f"{name} has no earlier release to roll back to; `breakeven promote` picks any version"
                )
            if self._record(name, entries[-1], Release(version, "rollback", _now(), _user(), reason)):
                return version

    def _released(self, name: str, entries: Sequence[int]) -> tuple[int, Canary | None]:
        if entries:
            last = self._release(name, entries[-1])
            return last.version, last.canary
        if first := self._first(name):
            return first, None
        raise NotFoundError(f"the registry holds no version of {name}")

    def _verify(self, name: str, version: int) -> None:
        manifest = self.manifest(name, version)
        for file in manifest.files:
            self.file(manifest, file)

    def _record(self, name: str, after: int, release: Release) -> bool:
        return self.store.create(_entry_key(name, after + 1), write_release(release))

    def _release(self, name: str, entry: int) -> Release:
        key = _entry_key(name, entry)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return read_release(self.store.read(key) or b"")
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


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "unknown"
