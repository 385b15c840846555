"""`train` as a scikit-learn estimator."""

from dataclasses import replace
from inspect import Parameter, Signature, currentframe
from traceback import walk_stack
from typing import Any, Self

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from breakeven.compiled import Floats, Ints
from breakeven.datasets.card_file import bound_to_card, with_card
from breakeven.datasets.dataset import read_dataset
from breakeven.errors import InputError, option
from breakeven.features.batch import Batch
from breakeven.features.labels import class_finder
from breakeven.features.text import fold
from breakeven.model.model import Model
from breakeven.options.declaration import declared
from breakeven.options.spec import Spec
from breakeven.registry.catalog import DEFAULT_REGISTRY
from breakeven.registry.store import Location
from breakeven.registry.versions import Destination
from breakeven.training.estimator_file import with_policy
from breakeven.training.fit import fit
from breakeven.training.search import Search

_DEFAULTS = {opt.name: opt.default for opt in declared(Spec, "train") if opt.name not in ("target", "history")}
_DEFAULTS["reading"] = None
_COSTS = ("cost_fp", "cost_fn", "cost_tp", "cost_tn", "costs")
_CROSS_VAL_PREDICT = "sklearn.model_selection._validation._fit_and_predict"


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier whose `predict` is the decision of least expected cost.

    It takes the keywords of `breakeven.train`, such as `positive`, `cost_fp`, `cost_fn` and `model`; see `Spec`.
    Of two labels the greater is positive by default. Without costs, all mistakes count alike and `publish` refuses.
    `X` is a frame of raw columns, or an array, whose columns are named x0, x1 and so on.

    After `fit`, `model_` is the `Model`. As in `train`, it holds `test_share` of the rows out, to measure it on.
    """

    def __init__(self, **options: Any) -> None:
        if stray := options.keys() - _DEFAULTS.keys():
            raise TypeError(f"Classifier got an unexpected keyword argument {stray.pop()!r}")
        self.__dict__.update(_DEFAULTS | options)

    # scikit-learn finds the parameters here.
    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
            *(Parameter(name, Parameter.KEYWORD_ONLY, default=default) for name, default in _DEFAULTS.items()),
        ]
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a model, without publishing it. `sample_weight` is the number of cases that each row represents."""
        name, y = getattr(y, "name", None), validate_data(self, y=y)
        columns = self._columns(X, reset=True)
        check_classification_targets(y)
        check_consistent_length(X, y, sample_weight)
        labels = np.unique(y)
        options = {name: value for name, value in self.get_params().items() if value is not None}
        options["target"] = _unused_name(name if name and isinstance(name, str) else "target", columns)
        columns[options["target"]] = y
        if sample_weight is not None:
            if "weight" in options:
                raise InputError(f"give either sample_weight or {option('weight')}")
            if not np.any(weights := column_or_1d(sample_weight, dtype=np.float64)):
                raise InputError("sample_weight is zero for every row")
            options["weight"] = _unused_name("sample_weight", columns)
            columns[options["weight"]] = weights
        spec = Spec.of("train", **with_card(options))
        _refuse_renumbered(spec, labels)
        if len(labels) == 2 and not spec.positive:
            others = [label for label in labels.tolist() if not class_finder(spec.negative)[label] >= 0]
            spec = replace(spec, positive=tuple(others[-1:]))
        self._has_costs = not spec.positive or any(cost in options for cost in _COSTS)
        spec = spec if self._has_costs else replace(spec, cost_fp=1, cost_fn=1)
        search = Search(lambda step, done, total: None)
        table = read_dataset(columns, spec)
        self.model_ = fit(table, bound_to_card(spec, table), search).requiring(None)
        self._estimator = search.estimator
        # scikit-learn wants the labels as they were given, and sorted. The model has the positive one last.
        named = np.array([class_finder(labels.tolist())[label] for label in self.model_.classes], np.int64)
        self._labels, self._order = labels[named], np.argsort(named)
        self.classes_ = self._labels[self._order]
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return calibrated probabilities, with a column for each of `classes_`."""
        batch = self._encode(X)
        served = self.model_.predictor.probabilities(batch.matrix)
        return (np.hstack((1 - served, served)) if served.shape[1] == 1 else served)[:, self._order]

    def predict(self, X: Any) -> NDArray[Any]:
        """The policy's decisions, rules included: labels, or the actions of a costs file."""
        batch = self._encode(X)
        actions = self.model_.policy.costs.actions
        return (np.array(actions) if actions else self._labels)[self.model_.decide(batch).actions]

    def cost(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean cost of the decisions on these rows. `score` is their accuracy, as for any classifier."""
        batch = self._encode(X)
        check_consistent_length(X, y, sample_weight)
        by_action = self.model_.policy.costs.of_rows(self._class_indices(y), batch.values)
        paid = by_action[np.arange(len(batch)), self.model_.decide(batch).actions]
        return float(np.average(paid, weights=sample_weight))

    def publish(
        self, name: str, *, registry: Location = DEFAULT_REGISTRY, promote: bool = False, force: bool = False
    ) -> Model:
        """Store `model_` as a new version, and return it. Requests carry the columns of this estimator's own `X`."""
        check_is_fitted(self)
        if not self._has_costs:
            raise InputError(
                f"costs are never guessed: give {option('cost_fp')} and {option('cost_fn')}, and fit again"
            )
        estimator = with_policy(self._estimator.to_joblib, self.model_)
        return Destination(name, registry, promote, force).publish(self.model_, estimator)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _columns(self, X: Any, *, reset: bool) -> dict[str, Any]:
        """Validate `X` and return its columns by name. A frame's columns keep their types."""
        is_frame = isinstance(X, pd.DataFrame | pl.DataFrame)
        fewest = 2 if reset else 1
        X = X if is_frame else check_array(X, dtype=None, ensure_all_finite="allow-nan", ensure_min_samples=fewest)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(X.shape[1])])
        return dict(zip(names, (X[name] for name in X.columns) if is_frame else X.T, strict=True))

    def _encode(self, X: Any) -> Batch:
        check_is_fitted(self)
        columns = self._columns(X, reset=False)
        return self.model_.encode((pl.DataFrame if isinstance(X, pl.DataFrame) else pd.DataFrame)(columns))

    def _class_indices(self, y: Any) -> Ints:
        spec = self.model_.provenance.spec
        finder = class_finder(self.model_.classes, spec.negative, spec.positive)
        classes = np.array([finder[label] for label in column_or_1d(y).tolist()])
        if not (classes >= 0).all():
            raise InputError(f"y holds a label that is none of {', '.join(map(str, self.model_.classes))}")
        return classes.astype(np.int64)


def _refuse_renumbered(spec: Spec, labels: NDArray[Any]) -> None:
    """Refuse `positive` or `negative` where scikit-learn may have replaced the user's labels with 0, 1, 2 ...

    After that, `positive=1` for the labels 1 and 2 would name the wrong class, and swap the costs. The arguments of
    `fit` are then the same as for labels that really are 0 and 1, so only the caller tells the two cases apart.
    """
    named = [*spec.positive, *spec.negative]
    if not named or labels.dtype.kind not in "iu" or labels.tolist() != list(range(len(labels))):
        return
    callers = [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame, _ in walk_stack(currentframe())]
    in_ensemble = any(caller.startswith(("sklearn.ensemble.", "sklearn.multiclass.")) for caller in callers)
    # cross_val_predict renumbers only for probabilities, which need the right positive class only with these options.
    is_directed = spec.prevalence or spec.increasing or spec.decreasing
    is_absent = not all(class_finder(labels.tolist())[label] >= 0 for label in named)
    if in_ensemble or (_CROSS_VAL_PREDICT in callers and (is_directed or is_absent)):
        argument = option("positive", spec.positive[0]) if spec.positive else option("negative", spec.negative[0])
        raise InputError(
            f"{argument} cannot be matched to a class here, since scikit-learn's ensembles and cross_val_predict may "
            "renumber the labels before they call fit. Leave it out, and give a y whose greater label is the positive "
            f"one, such as y {'==' if spec.positive else '!='} {named[0]!r}"
        )


def _unused_name(name: str, columns: dict[str, Any]) -> str:
    return _unused_name(f"{name}_", columns) if fold(name) in map(fold, columns) else name
