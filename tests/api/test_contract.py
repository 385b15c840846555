import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import serving

pytestmark = pytest.mark.slow


def test_schemathesis_finds_no_server_error_and_no_reply_off_its_schema(shared_registry, tmp_path):
    with serving(shared_registry, "--default-model", "amounts", "--log", tmp_path / "log.db") as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--checks", "not_a_server_error,response_schema_conformance", "--phases", "examples,fuzzing"]
        command += ["--max-examples", "12", "--seed", "1", "--exclude-path-regex", "report"]
        run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=600)
        assert run.returncode == 0, run.stdout[-6000:]
        assert "Traceback" not in server.output.read_text()
