"""Comparing nested figures."""

import pytest


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    found = {own: leaf for key, inner in items for own, leaf in leaves(inner, (*path, key)).items()}
    return found | ({(*path, "length"): len(value)} if isinstance(value, list) else {})


def assert_same_estimates(now, then, rel=1e-12):
    """Every figure of `then` is in `now`, up to rounding. Intervals are random, so they are left out."""
    now, then = leaves(now), {path: leaf for path, leaf in leaves(then).items() if "interval" not in str(path)}
    close = {path: pytest.approx(leaf, rel=rel) for path, leaf in then.items() if isinstance(leaf, float)}
    assert {path: now.get(path, "absent") for path in then} == then | close
