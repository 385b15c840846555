"""The few facts about a version that are needed to read its cases. They are cached for every logged version."""

from dataclasses import dataclass
from hashlib import blake2b

from breakeven.features.labels import Label
from breakeven.model.model import Model
from breakeven.policies.feedback import Feedback
from breakeven.scoring.scorers import to_arrays


@dataclass(frozen=True)
class VersionTerms:
    """A version's choices, as the log spells them, and how its outcomes are reported.

    With more than two classes no choice approves or declines. `caps` has the highest share of each limited choice.
    """

    fitted: str  # Equal for versions that share a fitted model.
    classes: tuple[Label, ...]
    choices: tuple[str, ...]
    approving: str | None
    declining: str | None
    feedback: Feedback
    caps: dict[str, float]

    @property
    def middle(self) -> list[str]:
        """The actions between approving and declining, such as review."""
        return [choice for choice in self.choices if self.approving and choice not in (self.approving, self.declining)]

    def has_choices_of(self, other: "VersionTerms") -> bool:
        """Whether the two versions' cases fit in one confusion matrix."""
        return (self.classes, self.choices) == (other.classes, other.choices)


def terms_of(model: Model) -> VersionTerms:
    """Summarise a loaded version."""
    policy, choices = model.policy, tuple(map(str, model.choices))
    approving, declining = (
        (choices[policy.favourable], choices[model.declining]) if len(model.classes) == 2 else (None, None)
    )
    caps = {choices[cap.action]: cap.share for cap in policy.caps}
    if policy.limits.max_flag_rate is not None:
        caps[choices[1]] = policy.limits.max_flag_rate
    return VersionTerms(_fitted_digest(model), model.classes, choices, approving, declining, policy.feedback, caps)


def _fitted_digest(model: Model) -> str:
    """Hash all that decides a row's probability. The stored files may differ, since their format can."""
    predictor = model.predictor
    digest = blake2b(repr((predictor.classes, predictor.schema.names, predictor.calibration)).encode())
    for array in to_arrays(predictor.scorer).values():
        digest.update(array.tobytes())
    return digest.hexdigest()
