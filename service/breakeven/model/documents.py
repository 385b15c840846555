"""Settings that a user gives as a TOML file, or in Python as its content."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from breakeven.errors import InputError

Document = str | PathLike[str] | Mapping[str, Any]


def read_document(source: Document, option: str) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    try:
        return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{option} {source} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{option} {source} is not UTF-8 text, which TOML requires; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{option} {source} is not valid TOML: {error}") from None
