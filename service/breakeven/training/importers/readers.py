"""Which library a file or an object is from. XGBoost and LightGBM are optional, so each loads only for its own."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from breakeven.errors import InputError
from breakeven.tables.files import check_readable
from breakeven.tables.formats import path_of
from breakeven.training.importers.contract import Foreign
from breakeven.training.importers.scikit import READERS

_OPTIONAL = {"xgboost": ("xgb", "XGBoost"), "lightgbm": ("lgbm", "LightGBM")}


def read_foreign(model: Any) -> Foreign:
    if (path := path_of(model)) is not None:
        return _from_file(path)
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    extra = next((name for name in _OPTIONAL if name in packages), None)
    if extra is None and type(model) not in READERS:
        raise InputError(
            f"cannot import a {type(model).__name__}. Give an XGBoost or LightGBM model, or one of "
            f"{', '.join(kind.__name__ for kind in READERS)}, with held-out rows as that estimator itself takes them"
        )
    if isinstance(model, BaseEstimator):
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise InputError(f"this {type(model).__name__} is not fitted; call fit first") from None
    return _read_with(extra, model) if extra else READERS[type(model)](model)


def _from_file(path: Path) -> Foreign:
    check_readable(path)
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip()
    if not content.startswith((b"{", b"tree")):
        raise InputError(
            f"{path.name} is not a model as XGBoost (.json, .ubj) or LightGBM (.txt) writes it with save_model. "
            "A pickle is never opened, since that runs code: load it in Python and call breakeven.import_model"
        )
    try:
        return _read_with("xgboost" if content.startswith(b"{") else "lightgbm", content)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def _read_with(extra: str, model: Any) -> Foreign:
    module, reader = _OPTIONAL[extra]
    try:
        read: Callable[[Any], Foreign] = getattr(import_module(f"{__package__}.{module}"), reader)
    except (ImportError, OSError) as error:
        raise InputError(
            f"an import is checked against its own library, which cannot be loaded ({error}). "
            f"Install breakeven with its {extra} extra: pip install '.[{extra}]'"
        ) from None
    return read(model)
