"""Numbers as a reader wants them."""

from collections.abc import Callable, Sequence
from decimal import Decimal

UNDEFINED = "\N{EN DASH}"


def figure(value: float | None, digits: int = 4) -> str:
    """`digits` significant ones, every digit of a large amount, and never an exponent.

    >>> [figure(value) for value in (0.25, 1234567.8, -0.000012345, None)][:3]
    ['0.25', '1,234,568', '-0.00001234']
    """
    if value is None:
        return UNDEFINED
    return f"{value:,.0f}" if abs(value) >= 10**digits else f"{Decimal(f'{value + 0.0:.{digits}g}'):,f}"


def fixed(value: float | None, places: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:z,.{places}f}"


def percent(value: float | None) -> str:
    """A share that is not quite none or all never reads as if it were.

    >>> [percent(value) for value in (0.2, 0.00173, 0.99984)]
    ['20.0%', '0.173%', '99.984%']
    """
    if value is None:
        return UNDEFINED
    if 0.999 < value < 1:
        return f"{100 * value:.3f}%"
    return f"{figure(100 * value, 3)}%" if 0 < abs(value) < 0.01 else f"{value:z.1%}"


def between(interval: Sequence[float] | None, show: Callable[[float], str] = figure) -> str:
    return UNDEFINED if interval is None else f"{show(interval[0])} to {show(interval[1])}"


def cost(written: float | str) -> str:
    return written.replace("*", " \N{MULTIPLICATION SIGN} ") if isinstance(written, str) else figure(written, 6)
