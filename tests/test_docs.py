"""The README and the tutorials are run as a reader would run them, and every link is followed."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.processes import cli, free_port

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("*/README.md"), *ROOT.glob("docs/**/*.md")])
# A command goes on through an open quote or a closing backslash. Its output follows.
COMMAND = re.compile(r"""^\$ ((?:'[^']*'|"[^"]*"|\\\n|[^'"\n])*)\n(.*?)(?=^\$ |\Z)""", re.MULTILINE | re.DOTALL)


def steps(text):
    """Each command with the output that is shown. A block that opens with a file's name is saved as that file."""
    for kind, block in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if kind == "console":
            yield from COMMAND.findall(block)
        elif name := re.match(r"# (\w+\.\w+)\n", block):
            yield f"cat > {name[1]} <<'END'\n{block}END", ""


def wording(text):
    """Without layout, and without the numbers and ids that vary from one machine or run to the next."""
    return re.sub(r"[\da-f-]{36}|-?\d(?:[\d,.]*\d)?(?:e-\d+)?|(\s+)", lambda found: "" if found[1] else "0", text)


def follow(text, monkeypatch, stack):
    """`breakeven` runs in this process, unless it is a server, since starting Python is most of a command's cost."""
    for command, shown in steps(text):
        status, output = 0, ""
        if folder := re.fullmatch(r"mkdir (\S+) && cd \1", command):
            Path(folder[1]).mkdir()
            monkeypatch.chdir(folder[1])
        elif command.endswith("&"):
            server = stack.enter_context(subprocess.Popen(["bash", "-c", f"exec {command[:-1]}"]))
            stack.callback(server.kill)
        elif command == "kill $!":
            server.terminate()
            status = server.wait(30)
        elif command.startswith("breakeven "):
            result = cli(*shlex.split(command.replace("\\\n", ""), comments=True)[1:])
            status, output = result.status, result.out + result.err
        else:
            ended = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, timeout=120, check=False)
            status, output = ended.returncode, ended.stdout + ended.stderr
        print(f"$ {command}\n{output}")
        assert status == (2 if shown.startswith("error:") else 0), command
        rest = wording(output)
        for piece in filter(None, map(wording, shown.split("..."))):
            assert piece in rest, command
            rest = rest.partition(piece)[2]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/card-fraud.md"])
def test_the_commands_give_what_the_page_shows(page, tmp_path, monkeypatch):
    assert len([*steps((ROOT / page).read_text())]) > 5
    for folder in ("examples", "service"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("BREAKEVEN_PORT", port := str(free_port()))
    with ExitStack() as stack:
        follow((ROOT / page).read_text().replace("localhost:8000", f"localhost:{port}"), monkeypatch, stack)


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    def works(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not works(*link)] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/design.md"])
def test_the_source_files_that_are_named_exist(page):
    names = re.findall(r"`([\w/]+\.py)`", (ROOT / page).read_text())
    assert names
    assert [
        name for name in names if not any((top / name).exists() for top in (ROOT, ROOT / "service/breakeven"))
    ] == []
