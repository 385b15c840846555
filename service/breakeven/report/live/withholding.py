"""Which realised figures the outcomes cannot support."""

from enum import StrEnum

from breakeven.monitoring.live.figures import PeriodFigures, VersionFigures

FEWEST_OUTCOMES = 30
# The share of the outcomes that may be missing before those that came are doubted.
TOLERABLE_GAP = 0.1


class Withheld(StrEnum):
    """The reason why a realised figure is withheld. A table shows the value in place of the figure."""

    YOUNG = "too early"
    NONE = "no outcomes"
    # Beside an audit, the word "biased" would be read as unfair.
    BIASED = "uneven outcomes"
    UNEXPLORED = "none explored"
    ALL_ASSUMED = "none reported"
    ONE_CLASS = "one outcome only"
    FEW = "too few outcomes"


def why_withheld(figures: VersionFigures | PeriodFigures) -> Withheld | None:
    """Return why the realised figures should not be shown, such as too few or biased outcomes, or else None."""
    if not figures["rows"]:
        return Withheld.YOUNG if figures["cases"]["young"] == figures["decisions"] else Withheld.NONE
    if "cost" in figures["biased"]:
        return Withheld.BIASED if figures["cases"]["awaited"] else Withheld.UNEXPLORED
    # There is no AUC where every outcome is the same, as when only chargebacks are reported.
    if figures["auc"] is None and awaited_share(figures) > TOLERABLE_GAP:
        return Withheld.ONE_CLASS
    return Withheld.FEW if figures["rows"] < FEWEST_OUTCOMES else None


def awaited_share(figures: VersionFigures | PeriodFigures) -> float:
    """Return the share of the cases that should have an outcome by now but have none."""
    awaited = figures["cases"]["awaited"]
    return awaited / max(awaited + figures["rows"], 1)
