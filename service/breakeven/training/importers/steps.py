"""Trace each raw column through a Pipeline's steps, and refuse by name any step that cannot be traced.

Every supported step makes each output from one input. That is what lets the steps be folded into the model.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from sklearn.utils import _safe_indexing

from breakeven.errors import InputError
from breakeven.training.importers.contract import score_import_hint
from breakeven.training.importers.curves import Scaling


@dataclass(eq=False)
class RawColumn:
    """A Pipeline's input column, with what tracing the steps has found out about it."""

    name: str
    categories: list[Any] = field(default_factory=list)  # Collected from its encoders.
    missing_values: list[Any] = field(default_factory=list)  # Collected from its imputers.
    pandas_category: bool = False  # The final model needs it as a pandas category.
    boolean: bool = False  # It has two levels even if nothing encodes it.
    objects: bool = False  # An encoder was fitted on Python objects, and takes nothing else.
    imputed: bool = False

    @property
    def levels(self) -> list[Any]:
        """The column's non-missing levels, including any that an imputer replaces before an encoder sees them."""
        if not self.categories:
            return [False, True] if self.boolean else []
        known = [*self.categories, *self.missing_values]
        return [level for level in dict.fromkeys(known) if not pd.isna(level)]


@dataclass(frozen=True)
class Flow:
    """An intermediate column between two steps. Unless it is `encoded`, it is its `source` after the `scalings`.

    A missing-value indicator counts as encoded. Its scaling is times 0, since it is 0 wherever there is a value.
    """

    source: RawColumn
    scalings: tuple[Scaling, ...] = ()
    encoded: bool = False
    sparse: bool = False

    @property
    def raw(self) -> bool:
        """Whether no step has yet scaled or encoded the column."""
        return not self.scalings and not self.encoded

    def scaled(self, scaling: Scaling) -> "Flow":
        return replace(self, scalings=(*self.scalings, scaling))


Flows = Sequence[Flow]


def refusal(what: str, way_out: str) -> InputError:
    return InputError(f"cannot import this Pipeline exactly: {what}. {way_out}. {score_import_hint()}")


def is_pipeline(step: Any) -> bool:
    """Whether it is scikit-learn's Pipeline or imbalanced-learn's. Any other subclass may predict in its own way."""
    return type(step) is Pipeline or f"{type(step).__module__}.{type(step).__name__}" == "imblearn.pipeline.Pipeline"


def flat_steps(pipeline: Pipeline) -> Iterator[tuple[str, Any]]:
    """The steps that act at prediction time, with nested Pipelines flattened. A sampler acts only while fitting."""
    for name, step in pipeline.steps:
        if is_pipeline(step):
            yield from flat_steps(step)
        elif step not in (None, "passthrough") and not hasattr(step, "fit_resample"):
            yield name, step


def trace_step(name: str, step: Any, flows: Flows) -> Flows:
    """Return the columns that a step makes from `flows`. An unknown step is refused, and so is a subclass."""
    if type(step) is FunctionTransformer and step.func is None:  # What "passthrough" becomes.
        return flows
    kind = Pipeline if is_pipeline(step) else type(step)
    if kind not in _STEPS:
        known = ", ".join(supported.__name__ for supported in _STEPS)
        raise refusal(f'its step "{name}" is a {kind.__name__}', f"The steps that work are {known}")
    try:
        return _STEPS[kind](step, flows)
    except AttributeError as error:
        what = f'its step "{name}" has no {error.name}'
        raise refusal(what, f"Check that it was fitted, with scikit-learn {sklearn.__version__}") from None


def _trace_pipeline(pipeline: Pipeline, flows: Flows) -> Flows:
    for name, step in flat_steps(pipeline):
        flows = trace_step(name, step, flows)
    return flows


def _trace_column_transformer(step: ColumnTransformer, flows: Flows) -> Flows:
    indices = pd.DataFrame([range(len(flows))], columns=getattr(step, "feature_names_in_", None))
    outputs: list[Flow] = []
    for name, part, columns in step.transformers_:
        if step.output_indices_[name].start == step.output_indices_[name].stop:
            continue
        traced = trace_step(name, part, [flows[i] for i in np.ravel(_safe_indexing(indices, columns, axis=1))])
        if (weight := (step.transformer_weights or {}).get(name)) is not None:
            if not weight > 0:
                raise refusal(f'transformer_weights gives "{name}" {weight}', "Refit it with weights above 0")
            traced = [flow.scaled(Scaling(times=weight)) for flow in traced]
        outputs += traced
    return [replace(flow, sparse=step.sparse_output_) for flow in outputs]


def _trace_imputer(step: SimpleImputer, flows: Flows) -> Flows:
    for flow in flows:
        flow.source.imputed = True
        if flow.raw:
            flow.source.missing_values.append(step.missing_values)
        elif not flow.encoded and not pd.isna(step.missing_values):
            raise refusal(
                f"a SimpleImputer with missing_values={step.missing_values} follows a scaler of {flow.source.name}",
                "Impute before scaling",
            )
    kept = step.keep_empty_features | ~pd.isna(step.statistics_)
    marked = step.indicator_.features_ if step.add_indicator else ()
    indicators = (replace(flows[i], scalings=(Scaling(times=0),), encoded=True) for i in marked)
    return [*(flows[i] for i in np.flatnonzero(kept).tolist()), *indicators]


def _trace_standard_scaler(step: StandardScaler, flows: Flows) -> Flows:
    return _centred(flows, step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1)


def _trace_robust_scaler(step: RobustScaler, flows: Flows) -> Flows:
    return _centred(flows, step.center_ if step.with_centering else 0, step.scale_ if step.with_scaling else 1)


def _centred(flows: Flows, centres: Any, spreads: Any) -> Flows:
    """Add the scaling `(x - centre) / spread`. Sparse data is multiplied by `1 / spread`, which rounds differently."""
    centres, spreads = (np.broadcast_to(array, len(flows)) for array in (centres, spreads))
    return [
        flow.scaled(Scaling(times=float(1 / spread)) if flow.sparse else Scaling(float(centre), float(spread)))
        for flow, centre, spread in zip(flows, centres, spreads, strict=True)
    ]


def _trace_min_max_scaler(step: MinMaxScaler, flows: Flows) -> Flows:
    low, high = step.feature_range if step.clip else (-np.inf, np.inf)
    return [
        flow.scaled(Scaling(times=times, plus=plus, low=low, high=high))
        for flow, times, plus in zip(flows, step.scale_.tolist(), step.min_.tolist(), strict=True)
    ]


def _trace_one_hot(step: OneHotEncoder, flows: Flows) -> Flows:
    widths = np.array([len(categories) for categories in step.categories_])
    for i, infrequent in enumerate(getattr(step, "infrequent_categories_", ())):
        widths[i] -= 0 if infrequent is None else len(infrequent) - 1
    for i, dropped in enumerate(() if step.drop_idx_ is None else step.drop_idx_):
        widths[i] -= dropped is not None
    return [replace(flow, sparse=step.sparse_output) for flow in _trace_encoder(step, flows, widths)]


def _trace_target_encoder(step: TargetEncoder, flows: Flows) -> Flows:
    return _trace_encoder(step, flows, len(step.classes_) if step.target_type_ == "multiclass" else 1)


def _trace_encoder(step: Any, flows: Flows, widths: Any = 1) -> Flows:
    """Record an encoder's categories, and return `widths` outputs per input. Probing finds their values later."""
    for flow, categories in zip(flows, step.categories_, strict=True):
        if flow.raw:
            flow.source.categories += categories.tolist()
            flow.source.objects |= categories.dtype == object
        elif not flow.source.categories:
            what = f"its {type(step).__name__} encodes {flow.source.name} after a scaler, or its indicator alone"
            raise refusal(what, "Encode the column as it comes")
    return [Flow(flows[i].source, encoded=True) for i in np.repeat(range(len(flows)), widths).tolist()]


_STEPS: dict[type, Callable[[Any, Flows], Flows]] = {
    Pipeline: _trace_pipeline,
    ColumnTransformer: _trace_column_transformer,
    SimpleImputer: _trace_imputer,
    StandardScaler: _trace_standard_scaler,
    MinMaxScaler: _trace_min_max_scaler,
    RobustScaler: _trace_robust_scaler,
    OneHotEncoder: _trace_one_hot,
    OrdinalEncoder: _trace_encoder,
    TargetEncoder: _trace_target_encoder,
}
