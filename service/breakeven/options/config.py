"""The config file: the options of `train` or `import` in TOML, each under its Python keyword."""

from collections.abc import Mapping
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec

from breakeven.errors import InputError, option
from breakeven.options.declaration import declared
from breakeven.options.reading import ReadOptions
from breakeven.options.spec import Spec
from breakeven.options.toml import Document, Table, read_document

_DESTINATION = {"name": str, "registry": str, "promote": bool, "force": bool}


def read_config(path: str, command: str) -> Table:
    """Read a config file as flat, type-checked keywords. Relative paths are resolved against the file's folder."""
    types = {field.name: field.type for group in (Spec, ReadOptions) for field in declared(group, command)}
    types |= {"missing": tuple[str | int | float, ...], **_DESTINATION}
    if command == "train":
        types |= {"test": str, "earlier": str}
    document = read_document(path, "config")
    if isinstance(document.get("reading"), dict):
        document = document.pop("reading") | document
    config = {}
    for key, value in document.items():
        if key not in types:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(key, types, 1))
            raise InputError(f"{option('config', path)}: {key} is not an option of {command}{hint}")
        try:
            config[key] = _convert_to_type(value, types[key])
        except msgspec.ValidationError as error:
            raise InputError(f"{option('config', path)}: {key} is of the wrong type. {error}") from None
        is_path = key in ("test", "earlier", "registry", "card") or types[key] == Document | None
        if is_path and isinstance(value, str) and "://" not in value:
            config[key] = str(Path(path).parent / value)
    return config


def _convert_to_type(value: Any, kind: Any) -> Any:
    """Convert a config value to its option's type. A single value may stand for a list of one."""
    if get_origin(kind) is tuple and not isinstance(value, list):
        return (msgspec.convert(value, get_args(kind)[0]),)
    return msgspec.convert(value.isoformat() if isinstance(value, date) else value, kind)


def config_of(spec: Spec, command: str) -> Mapping[str, Any]:
    """Return a spec's options as a config. Defaults are included, since another release may have different ones."""
    groups = (spec, spec.reading)
    values = {field.name: getattr(group, field.name) for group in groups for field in declared(type(group), command)}
    return {name: value for name, value in values.items() if value not in (None, ())}
