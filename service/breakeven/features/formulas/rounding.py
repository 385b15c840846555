"""How formulas allow for binary rounding, in the kernel and in SQL alike.

In binary, 49.70 + 0.35 is 50.050000000000004. So a result of arithmetic that is within rounding error of a short
decimal is replaced by that decimal. Comparisons, lists and bins then need no tolerance, and values that were not
computed, such as dates and the hashes of text, stay exact.

The error is relative to a result's size. That is |a| + |b| for a sum or a difference, and otherwise the result's own.
"""

from collections.abc import Sequence

from breakeven.features.formulas.syntax import Step

# The error allowed is the size divided by this: eight roundings, for the operands and a few steps that made them.
PRECISION = 2.0**50
# Pairs of (size limit, steps per unit), for 2, 4 or 8 decimal places. The last pair that fits counts. A step is over
# ten times the error allowed, so no two decimals are confused. Results of greater size are left as they are.
GRIDS = ((1e12, 1e2), (1e10, 1e4), (1e6, 1e8))

ROUNDED = frozenset({"+", "-", "*", "/", "**", "log", "sqrt"})
_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})


def compares_two_results(step: Step, steps: Sequence[Step]) -> bool:
    """Whether a step compares two computed values. It then tests their difference, so that 0.1 / 3 equals 0.3 / 9."""
    return step.operation in _COMPARISONS and all(steps[index].operation in ROUNDED for index in step.operands)
