"""System programs that some tests need."""

import os
import shutil

import pytest


def program(name):
    """Its path. Without it the test is skipped, or in CI fails."""
    if (path := shutil.which(name)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return path
