"""Options that a user gives as a TOML file, or in Python as its content."""

import tomllib
from copy import deepcopy
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from breakeven.errors import InputError, option
from breakeven.options.declaration import Options

Table = dict[str, Any]
Document = str | Table

T = TypeVar("T", bound=Options)


def read_document(source: Any, name: str) -> Table:
    """Read a TOML file, or copy a mapping given in its place. Errors name the option `name`."""
    if hasattr(source, "items"):
        return deepcopy(dict(source))
    try:
        return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{option(name, source)} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{option(name, source)} is not UTF-8 text, which TOML requires; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{option(name, source)} is not valid TOML: {error}") from None


def with_documents(options: T) -> T:
    """Return the options with each TOML file's path replaced by its content."""
    names = (field.name for field in fields(options) if getattr(field.type, "__origin__", None) == Document | None)
    return replace(options, **{n: read_document(path, n) for n in names if (path := getattr(options, n)) is not None})
