"""Follow each raw column through a Pipeline's steps, and refuse by name what cannot be followed.

Every step here makes each output from one input. That is what lets the whole be folded into the model.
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
from breakeven.training.importers.contract import by_score
from breakeven.training.importers.curves import Scaling


@dataclass(eq=False)
class RawColumn:
    """What the steps know of a column: its encoders' `categories`, and its imputers' `missing_values`.

    The model may need it as a `pandas_category`. A `boolean` has two levels even if nothing encodes it.
    An encoder that was fitted on Python `objects` takes nothing else.
    """

    name: str
    categories: list[Any] = field(default_factory=list)
    missing_values: list[Any] = field(default_factory=list)
    pandas_category: bool = False
    boolean: bool = False
    objects: bool = False
    imputed: bool = False

    @property
    def levels(self) -> list[Any]:
        """With any that an imputer replaces, which its encoder never saw."""
        known = [*self.categories, *self.missing_values] if self.categories else [False, True] * self.boolean
        return [level for level in dict.fromkeys(known) if not pd.isna(level)]


@dataclass(frozen=True)
class Flow:
    """One column between two steps. Unless it is `encoded`, it is its source's value after the `scalings`.

    An indicator of missing values is encoded, and is 0 times the value wherever there is one.
    """

    source: RawColumn
    scalings: tuple[Scaling, ...] = ()
    encoded: bool = False
    sparse: bool = False

    @property
    def raw(self) -> bool:
        return not self.scalings and not self.encoded

    def scaled(self, scaling: Scaling) -> "Flow":
        return replace(self, scalings=(*self.scalings, scaling))


Flows = Sequence[Flow]


def refusal(what: str, way_out: str) -> InputError:
    return InputError(f"cannot import this Pipeline exactly: {what}. {way_out}. {by_score()}")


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


def follow(name: str, step: Any, flows: Flows) -> Flows:
    """The step's outputs. A subclass may do anything, so it is refused too."""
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


def _pipeline(pipeline: Pipeline, flows: Flows) -> Flows:
    for name, step in flat_steps(pipeline):
        flows = follow(name, step, flows)
    return flows


def _column_transformer(step: ColumnTransformer, flows: Flows) -> Flows:
    places = pd.DataFrame([range(len(flows))], columns=getattr(step, "feature_names_in_", None))
    outputs: list[Flow] = []
    for name, part, columns in step.transformers_:
        if step.output_indices_[name].start == step.output_indices_[name].stop:
            continue
        own = follow(name, part, [flows[at] for at in np.ravel(_safe_indexing(places, columns, axis=1))])
        if (weight := (step.transformer_weights or {}).get(name)) is not None:
            if not weight > 0:
                raise refusal(f'transformer_weights gives "{name}" {weight}', "Refit it with weights above 0")
            own = [flow.scaled(Scaling(times=weight)) for flow in own]
        outputs += own
    return [replace(flow, sparse=step.sparse_output_) for flow in outputs]


def _imputer(step: SimpleImputer, flows: Flows) -> Flows:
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
    indicators = (replace(flows[at], scalings=(Scaling(times=0),), encoded=True) for at in marked)
    return [*(flows[at] for at in np.flatnonzero(kept).tolist()), *indicators]


def _standard(step: StandardScaler, flows: Flows) -> Flows:
    return _centred(flows, step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1)


def _robust(step: RobustScaler, flows: Flows) -> Flows:
    return _centred(flows, step.center_ if step.with_centering else 0, step.scale_ if step.with_scaling else 1)


def _centred(flows: Flows, centres: Any, spreads: Any) -> Flows:
    """A sparse matrix is multiplied by the inverse, which rounds otherwise."""
    centres, spreads = (np.broadcast_to(each, len(flows)) for each in (centres, spreads))
    return [
        flow.scaled(Scaling(times=float(1 / spread)) if flow.sparse else Scaling(float(centre), float(spread)))
        for flow, centre, spread in zip(flows, centres, spreads, strict=True)
    ]


def _min_max(step: MinMaxScaler, flows: Flows) -> Flows:
    low, high = step.feature_range if step.clip else (-np.inf, np.inf)
    return [
        flow.scaled(Scaling(times=times, plus=plus, low=low, high=high))
        for flow, times, plus in zip(flows, step.scale_.tolist(), step.min_.tolist(), strict=True)
    ]


def _one_hot(step: OneHotEncoder, flows: Flows) -> Flows:
    widths = np.array([len(categories) for categories in step.categories_])
    for at, infrequent in enumerate(getattr(step, "infrequent_categories_", ())):
        widths[at] -= 0 if infrequent is None else len(infrequent) - 1
    for at, dropped in enumerate(() if step.drop_idx_ is None else step.drop_idx_):
        widths[at] -= dropped is not None
    return [replace(flow, sparse=step.sparse_output) for flow in _encoded(step, flows, widths)]


def _target(step: TargetEncoder, flows: Flows) -> Flows:
    return _encoded(step, flows, len(step.classes_) if step.target_type_ == "multiclass" else 1)


def _encoded(step: Any, flows: Flows, widths: Any = 1) -> Flows:
    """What each level becomes is left for the Pipeline itself to say."""
    for flow, categories in zip(flows, step.categories_, strict=True):
        if flow.raw:
            flow.source.categories += categories.tolist()
            flow.source.objects |= categories.dtype == object
        elif not flow.source.categories:
            what = f"its {type(step).__name__} encodes {flow.source.name} after a scaler, or its indicator alone"
            raise refusal(what, "Encode the column as it comes")
    return [Flow(flows[at].source, encoded=True) for at in np.repeat(range(len(flows)), widths).tolist()]


_STEPS: dict[type, Callable[[Any, Flows], Flows]] = {
    Pipeline: _pipeline,
    ColumnTransformer: _column_transformer,
    SimpleImputer: _imputer,
    StandardScaler: _standard,
    MinMaxScaler: _min_max,
    RobustScaler: _robust,
    OneHotEncoder: _one_hot,
    OrdinalEncoder: _encoded,
    TargetEncoder: _target,
}
