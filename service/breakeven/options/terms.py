"""The options that define a policy: costs, limits, a fixed threshold and rules."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, TypedDict

from breakeven.errors import InputError, option
from breakeven.options.declaration import Names, Option, Options
from breakeven.options.toml import Document

Cost = float | str
# Costs keyed by `fp`, `fn`, `tp` and `tn`, or else by action and then by class.
CostTable = dict[str, Cost | dict[str, Cost]]
# The range of probabilities in which an action is taken.
Band = TypedDict("Band", {"action": str, "from": float, "to": float})


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    """The options that bound a policy's flag rate, false positive rate, recall, precision or bad rate."""

    max_flag_rate: Annotated[float | None, Option("SHARE", "Flag at most this share of all rows.", topic="Limits")] = (
        None
    )
    max_false_positive_rate: Annotated[float | None, Option("SHARE", "Flag at most this share of negatives.")] = None
    min_recall: Annotated[float | None, Option("SHARE", "Flag at least this share of the positives.")] = None
    min_precision: Annotated[float | None, Option("SHARE", "Minimum share of positives among the flagged.")] = None
    max_bad_rate: Annotated[float | None, Option("SHARE", "Highest share of positives among the approved.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, share in self.bounds().items():
            if not 0 <= share <= 1:
                raise InputError(f"{option(name)} must be a share from 0 to 1, such as 0.05 for 5%")

    def bounds(self) -> dict[str, Any]:
        """Return the limits that were set, by name."""
        return {f.name: getattr(self, f.name) for f in fields(Limits) if getattr(self, f.name) is not None}


@dataclass(frozen=True, kw_only=True)
class Terms(Limits):
    """The costs, limits, threshold and rules that a user gives for a policy. None means not given."""

    max_rate: Annotated[Names, Option("ACTION=SHARE", "Cap on the share of cases given an action of --costs.")] = ()

    cost_fp: Annotated[
        Cost | None, Option("COST", 'Cost of a false alarm: a number, or a formula like "0.1*amount".', topic="Costs")
    ] = None
    cost_fn: Annotated[Cost | None, Option("COST", "Cost of a missed positive.")] = None
    cost_tp: Annotated[Cost | None, Option("COST", "Cost of a correctly flagged positive; initially 0.")] = None
    cost_tn: Annotated[Cost | None, Option("COST", "Cost of a true negative; initially 0. A gain is below 0.")] = None
    costs: Annotated[
        Document | None,
        Option("FILE.toml", "Costs as [actions.NAME] tables of CLASS = COST, in place of the --cost options."),
    ] = None
    threshold: Annotated[float | None, Option("CUTOFF", "A fixed probability from which a case is flagged.")] = None
    rules: Annotated[Document | None, Option("FILE.toml", "Rules: [rules.NAME] tables of when, then and text.")] = None

    def __post_init__(self) -> None:
        if isinstance(caps := self.max_rate, Mapping):
            object.__setattr__(self, "max_rate", [f"{action}={share}" for action, share in caps.items()])
        super().__post_init__()
