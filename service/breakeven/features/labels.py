"""Class labels, which keep their type and are matched as categories are."""

from collections.abc import Sequence

from breakeven.features.values import Codes

Label = bool | int | str


def class_finder(classes: Sequence[Label], negative: Sequence[Label] = (), positive: Sequence[Label] = ()) -> Codes:
    """Build a lookup from any spelling of a label to its class index. Other values give `UNSEEN`, and blanks NaN.

    When there are two classes, `negative` and `positive` list further labels for each.
    """
    finder = Codes([str(label) for label in classes])
    for code, labels in enumerate((negative, positive) if len(classes) == 2 else ()):
        finder.add_spellings(map(str, labels), code)
    return finder
