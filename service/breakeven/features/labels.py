"""Class labels, which keep their type and are matched as categories are."""

from collections.abc import Sequence

from breakeven.features.values import Codes

Label = bool | int | str


def class_finder(classes: Sequence[Label]) -> Codes:
    """Maps any spelling of a label to its class's index; other values give `UNSEEN`, and blanks NaN."""
    return Codes([str(label) for label in classes])
