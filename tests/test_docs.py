import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.processes import free_port

ROOT = Path(__file__).parent.parent


def test_the_card_fraud_page_runs_as_written(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/card-fraud.md").read_text(), re.DOTALL)
    script = "".join(blocks).replace("8000", str(free_port())) + "wait || true\n"
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (output := tmp_path / "output").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=tmp_path, env=os.environ | path, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = shell.wait(600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    text = output.read_text()
    assert status == 0, text
    assert re.findall(r'"action":"(\w+)","rule":"?(\w+)', text) == [
        ("approve", "null"),
        ("review", "null"),
        ("decline", "gift_cards_abroad"),
    ]
    assert "cards version 2 is live" in text


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]), ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/design.md"])
def test_the_source_files_that_are_named_exist(page):
    names = re.findall(r"`([\w/]+\.py)`", (ROOT / page).read_text())
    assert names
    assert [
        name for name in names if not any((top / name).exists() for top in (ROOT, ROOT / "service/breakeven"))
    ] == []
