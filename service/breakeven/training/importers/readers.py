"""Choose the importer for a model file or object. XGBoost and LightGBM are optional, and load only when needed."""

import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import joblib
from sklearn.base import BaseEstimator
from sklearn.exceptions import InconsistentVersionWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted

from breakeven.errors import InputError, on_command_line, option
from breakeven.tables.files import check_readable
from breakeven.tables.formats import path_of
from breakeven.training.importers.contract import Foreign, score_import_hint
from breakeven.training.importers.pipeline import Pipelined
from breakeven.training.importers.scikit import READERS
from breakeven.training.importers.steps import flat_steps, is_pipeline

_OPTIONAL = {"xgboost": ("xgb", "XGBoost"), "lightgbm": ("lgbm", "LightGBM")}


def read_foreign(model: Any, trust_pickle: bool = False) -> Foreign:
    """Load a fitted model, or a model file, into the importer for its library."""
    return _from_object(model) if (path := path_of(model)) is None else _from_file(path, trust_pickle)


def _from_object(model: Any) -> Foreign:
    """Wrap a fitted model or Pipeline for import. Raise if its type is not supported."""
    if is_pipeline(model) and (steps := list(flat_steps(model))):
        last = _from_object(steps[-1][1])
        return Pipelined(model, last) if len(steps) > 1 else last
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    extra = next((name for name in _OPTIONAL if name in packages), None)
    if extra is None and type(model) not in READERS:
        inner = " Import its best_estimator_." if hasattr(model, "best_estimator_") else ""
        raise InputError(
            f"cannot import a {type(model).__name__}.{inner} The models that work, alone or at the end of a Pipeline, "
            f"are XGBoost's, LightGBM's, {', '.join(kind.__name__ for kind in READERS)}. {score_import_hint()}"
        )
    if isinstance(model, BaseEstimator):
        try:
            check_is_fitted(model)
        except NotFittedError:
            raise InputError(f"this {type(model).__name__} is not fitted; call fit first") from None
    return _read_with_optional_library(extra, model) if extra else READERS[type(model)](model)


def _from_file(path: Path, trust_pickle: bool) -> Foreign:
    """Load a model to import from XGBoost's or LightGBM's own format, or from a pickle if that is trusted."""
    check_readable(path)
    content, hint = path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip(), score_import_hint()
    try:
        if content.startswith((b"{", b"tree")):
            return _read_with_optional_library("xgboost" if content.startswith(b"{") else "lightgbm", content)
        if content.startswith(b"CBM1"):
            raise InputError(f"a CatBoost model cannot be copied. {hint}")
        if trust_pickle:
            return _from_pickle(path)
        switch = option("trust_pickle", None if on_command_line.get() else True)
        raise InputError(
            "this is not a model as XGBoost (.json, .ubj) or LightGBM (.txt) writes it with save_model. If it is a "
            f"joblib or pickle file, opening it runs its code: give {switch} only if you trust its maker. {hint}"
        )
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def _from_pickle(path: Path) -> Foreign:
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = joblib.load(path)
    # Its code is the user's, and may fail in any way.
    except Exception as error:
        raise InputError(
            f"joblib cannot load it ({type(error).__name__}: {str(error)[:200]}). If it is a whole joblib or pickle "
            f"file, install the libraries that saved it, in the same versions. {score_import_hint()}"
        ) from None
    foreign = _from_object(model)
    for other in [w.message for w in caught if isinstance(w.message, InconsistentVersionWarning)][:1]:
        saved, loaded = other.original_sklearn_version, other.current_sklearn_version
        remark = f"the file is from scikit-learn {saved}; the copy gives the answers that it gives under {loaded}"
        foreign.remarks = [*foreign.remarks, remark]
    return foreign


def _read_with_optional_library(extra: str, model: Any) -> Foreign:
    module, reader = _OPTIONAL[extra]
    try:
        read: Callable[[Any], Foreign] = getattr(import_module(f"{__package__}.{module}"), reader)
    except (ImportError, OSError) as error:
        raise InputError(
            f"an import is checked against its own library, which cannot be loaded ({error}). "
            f"Install breakeven with its {extra} extra: pip install '.[{extra}]'. {score_import_hint()}"
        ) from None
    return read(model)
