import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FILES = runpy.run_path(ROOT / "docs/reference/generate.py")["FILES"]


@pytest.mark.parametrize("path", FILES)
def test_what_is_made_from_the_code_is_up_to_date(path):
    assert (ROOT / path).read_text(encoding="utf-8") == FILES[path](), "run `make reference`"
