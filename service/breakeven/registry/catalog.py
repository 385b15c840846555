"""Names, versions and release history. This reads no arrays, so it is quick to import."""

import getpass
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

from breakeven.errors import DamagedError, InputError, NotFoundError, option
from breakeven.registry.history import Canary, Release, promotion_stack, read_release, write_release
from breakeven.registry.manifest import Contents, Manifest, checksum, seal, unseal
from breakeven.registry.store import Location, Store

DEFAULT_REGISTRY = "models"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def check_name(name: str) -> str:
    """Return a model's name if it is valid, and raise `InputError` otherwise."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{option('name')} {name} must be up to 100 letters, digits, dots, dashes or underscores, "
            "and start with a letter or digit"
        )
    return name


def valid_name_from(stem: str | None) -> str:
    """Turn a file's stem into a valid model name."""
    return re.sub(r"[^A-Za-z0-9._-]+", "_", stem or "").strip("._-")[:100] or "model"


class Registry:
    """A store of named models, each with numbered, immutable versions and a history of releases."""

    def __init__(self, location: Location = DEFAULT_REGISTRY) -> None:
        self.store = Store(location)

    def names(self) -> list[str]:
        return [name for name in self.store.children("") if _NAME.fullmatch(name) and self._first_version(name)]

    def resolve(self, name: str | None) -> str:
        """Return `name` if the registry holds that model, or the only model's name if `name` is None."""
        if name is not None and self._first_version(check_name(name)):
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
        return [number for number in self._claimed_numbers(name) if self._has_manifest(name, number)]

    def history(self, name: str) -> list[Release]:
        return [self._read_release(name, entry) for entry in self._history_numbers(name)]

    def live(self, name: str) -> int:
        """Return the number of the live version."""
        return self.released(name)[0]

    def released(self, name: str) -> tuple[int, Canary | None]:
        """Return the live version and any canary. A first version is live even before its history entry is written."""
        return self._live_and_canary(name, self._history_numbers(name))

    def manifest(self, name: str, version: int | None = None) -> Manifest:
        """Read and verify a version's manifest, by default the live version's."""
        number = self.live(name) if version is None else version
        key = _version_key(name, number, "manifest.json")
        if (content := self.store.read(key)) is not None:
            # The path decides a version's name and number, so a model's folder can be copied under another name.
            return replace(unseal(content, self._display_path(key)), name=name, version=number)
        if version is None:
            raise DamagedError(f"{self._display_path(key)} is missing, though that version is live")
        raise NotFoundError(f"{name} has no such version; it has: {', '.join(map(str, self.versions(name)))}")

    def file(self, manifest: Manifest, file: str) -> bytes:
        """Read one of a version's files, and verify its checksum."""
        key = _version_key(manifest.name, manifest.version, file)
        content = self.store.read(key)
        if content is None or checksum(content) != manifest.files[file]:
            fault = "is missing" if content is None else "is damaged: it does not match its checksum"
            raise DamagedError(f"{self._display_path(key)} {fault}. Restore it, or use another version")
        return content

    def add(self, name: str, contents: Contents, files: Mapping[str, bytes]) -> Manifest:
        """Publish a version. Its first file claims the number, and its manifest makes it exist."""
        (first, first_content), *others = files.items()
        numbers = count(max(self._claimed_numbers(check_name(name)), default=0) + 1)
        number = next(n for n in numbers if self.store.create(_version_key(name, n, first), first_content))
        checksums = {file: checksum(content) for file, content in files.items()}
        sealed = seal(contents, name=name, version=number, created=_now_iso(), files=checksums)
        # Nothing is published that could not be read back.
        manifest = unseal(sealed, self._display_path(_version_key(name, number, "manifest.json")))
        for file, content in (*others, ("manifest.json", sealed)):
            if not self.store.create(key := _version_key(name, number, file), content):
                raise DamagedError(f"{self._display_path(key)} was written by something else; try again")
        if not self._history_numbers(name):
            self._try_append_release(name, 0, Release(self.live(name), "promote", _now_iso(), _user(), "first version"))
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
        """Make a version live, or a canary if `share` is under 1. Any earlier canary ends.

        `guard` is called with the live version before each attempt. It raises, or returns the objections it overrode.
        """
        if not 0 < share <= 1:
            raise InputError(f"{option('share')} must be above 0 and at most 1, such as 0.1 for 10% of the requests")
        self._verify_checksums(name, version)
        canary = Canary(version, float(share)) if share < 1 else None
        while True:
            entries = self._history_numbers(name)
            live, live_canary = self._live_and_canary(name, entries)
            if canary and version == live:
                raise InputError(f"{name} version {version} is live already, so it cannot be a canary; name another")
            serving = live if canary else version
            if entries and (serving, canary) == (live, live_canary):
                return
            forced = tuple(guard(live))
            release = Release(serving, "canary" if canary else "promote", _now_iso(), _user(), reason, canary, forced)
            if self._try_append_release(name, max(entries, default=0), release):
                return

    def rollback(self, name: str, reason: str = "") -> int:
        """End the canary, or else undo the latest promotion that still stands. Returns the version that is live."""
        while True:
            entries = self._history_numbers(name)
            history = [self._read_release(name, entry) for entry in entries]
            if history and history[-1].canary:
                version = history[-1].version
            elif earlier := promotion_stack(history)[:-1]:
                self._verify_checksums(name, version := earlier[-1])
            else:
                raise InputError(
                    f"{name} has no earlier release to roll back to; `breakeven promote` picks any version"
                )
            if self._try_append_release(name, entries[-1], Release(version, "rollback", _now_iso(), _user(), reason)):
                return version

    def record_win(self, name: str, version: int, over: int) -> None:
        """Note that a version has proved cheaper than another."""
        self.store.create(f"{name}/cheaper/than-{over}/{version}", b"")

    def cheaper_version(self, name: str) -> int | None:
        """Return the newest version that has proved cheaper than the live one, and has never been released."""
        files = self.store.children(f"{name}/cheaper/than-{self.live(name)}")
        if not (winners := {int(file) for file in files if file.isdecimal()}):
            return None
        for release in self.history(name):
            winners -= {release.version, release.canary and release.canary.version}
        return max((version for version in winners if self._has_manifest(name, version)), default=None)

    def _live_and_canary(self, name: str, entries: Sequence[int]) -> tuple[int, Canary | None]:
        """Read the live version and canary from the last history entry. With no history, the first version is live."""
        if entries:
            last = self._read_release(name, entries[-1])
            return last.version, last.canary
        if first := self._first_version(name):
            return first, None
        raise NotFoundError(f"the registry holds no version of {name}")

    def _verify_checksums(self, name: str, version: int) -> None:
        manifest = self.manifest(name, version)
        for file in manifest.files:
            self.file(manifest, file)

    def _try_append_release(self, name: str, after: int, release: Release) -> bool:
        return self.store.create(_history_key(name, after + 1), write_release(release))

    def _read_release(self, name: str, entry: int) -> Release:
        key = _history_key(name, entry)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return read_release(self.store.read(key) or b"")
        raise DamagedError(f"{self._display_path(key)} is damaged; restore it")

    def _history_numbers(self, name: str) -> list[int]:
        files = self.store.children(f"{name}/history")
        return [int(file[:8]) for file in files if re.fullmatch(r"\d{8}\.json", file, re.ASCII)]

    def _claimed_numbers(self, name: str) -> list[int]:
        """List the version numbers that have a folder, including any whose publishing has not finished."""
        # A stray file beside the models, such as a README, cannot be listed as if it were a folder.
        folders = self.store.children(f"{name}/versions") if "versions" in self.store.children(name) else []
        return sorted(int(folder) for folder in folders if folder.isascii() and folder.isdigit())

    def _has_manifest(self, name: str, version: int) -> bool:
        return "manifest.json" in self.store.children(f"{name}/versions/{version}")

    def _first_version(self, name: str) -> int | None:
        return next((number for number in self._claimed_numbers(name) if self._has_manifest(name, number)), None)

    def _display_path(self, key: str) -> str:
        return f"{self.store.location.rstrip('/')}/{key}"


def _version_key(name: str, version: int, file: str) -> str:
    return f"{name}/versions/{version}/{file}"


def _history_key(name: str, entry: int) -> str:
    return f"{name}/history/{entry:08}.json"


def _now_iso() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _user() -> str:
    """Return the operating system's name for the current user, or "unknown"."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "unknown"
