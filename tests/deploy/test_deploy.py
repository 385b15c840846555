"""What can be checked with no cluster and no container engine."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml
from typer.main import get_command

from breakeven.cli import app
from support.processes import serving
from support.programs import program

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yaml"
MANIFESTS = [
    each for path in sorted(ROOT.glob("deploy/kubernetes/*.yaml")) for each in yaml.safe_load_all(path.read_text())
]
PODS = {each["kind"]: each["spec"]["template"]["spec"] for each in MANIFESTS if "template" in each.get("spec", {})}
KUBERNETES = "1.31"


def parse(arguments):
    """Raises for a command or an option that breakeven does not have."""
    return get_command(app).commands[arguments[0]].make_context(arguments[0], arguments[1:]).params


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_a_manifest_fits_the_kubernetes_schema(manifest):
    kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifest | {"misspelt": 1}, KUBERNETES, strict=True)


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_a_pod_is_confined_and_runs_a_real_command(kind):
    (container,) = PODS[kind]["containers"]
    assert PODS[kind]["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert PODS[kind]["enableServiceLinks"] is False
    assert parse(container["args"])


def test_probes_and_alerts_name_what_the_server_has(registry):
    (container,) = PODS["Deployment"]["containers"]
    with serving(registry, env={"BREAKEVEN_API_KEYS": "key"}) as server, httpx.Client(base_url=server.url) as client:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert client.get(container[probe]["httpGet"]["path"]).is_success
        client.headers["Authorization"] = "Bearer key"
        for path in ("/predict", "/v2/models/loans/infer"):
            client.post(path)
        scraped = client.get("/prometheus").text
    assert set(re.findall(r"breakeven_\w+", ALERTS.read_text())) <= set(re.findall(r"(?m)^breakeven_\w+", scraped))
    (pattern,) = set(re.findall(r'route=~"(.*?)"', ALERTS.read_text()))
    assert sum(bool(re.fullmatch(pattern, route)) for route in set(re.findall(r'route="(.*?)"', scraped))) == 2


def series(healthy):
    """Each counter's growth in a minute."""
    fault = 0 if healthy else 30
    rates = {
        'requests_total{route="/predict", status="200"}': 100,
        'requests_total{route="/predict", status="422"}': fault,
        'requests_total{route="/predict", status="503"}': fault,
        'request_duration_seconds_bucket{route="/predict", le="0.1"}': 100 - fault,
        'request_duration_seconds_bucket{route="/predict", le="0.25"}': 100,
        'request_duration_seconds_bucket{route="/predict", le="+Inf"}': 100,
        # The faults are a canary's, and under 1% of all the rows.
        'decisions_total{model="m", version="1", label="bad"}': 5000,
        'decisions_total{model="m", version="2", label="bad"}': 100,
        'unseen_categories_total{model="m", version="2", field="shop"}': fault,
        'out_of_range_total{model="m", version="2", field="amount"}': fault,
        'unexpected_missing_total{model="m", version="2", field="age"}': fault,
        'score_count{model="m"}': 100,
    }
    values = {f"breakeven_{name}": f"0+{rate}x180" for name, rate in rates.items()} | {
        'up{job="breakeven"}': f"{int(healthy)}+0x180",
        'breakeven_release_failures{model="m"}': f"{fault}+0x180",
        'breakeven_workers{model="m", version="1", instance="a"}': "1+0x180",
        f'breakeven_workers{{model="m", version="{2 - healthy}", instance="b"}}': "1+0x180",
        'breakeven_score_sum{model="m"}': f"0+10x119 1200+{10 + fault}x60",
    }
    return [{"series": name, "values": numbers} for name, numbers in values.items()]


def test_every_alert_fires_on_its_fault_and_none_without(tmp_path):
    alerts = sum(len(group["rules"]) for group in yaml.safe_load(ALERTS.read_text())["groups"])
    firing = {"expr": 'count(ALERTS{alertstate="firing"}) or vector(0)', "eval_time": "180m"}
    tests = [
        {"interval": "1m", "input_series": series(healthy), "promql_expr_test": [firing | {"exp_samples": [sample]}]}
        for healthy, sample in ((True, {"value": 0}), (False, {"value": alerts}))
    ]
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    subprocess.run([program("promtool"), "check", "rules", ALERTS], check=True)
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yaml"], check=True)


def test_compose_trains_then_serves_and_only_with_a_key():
    def config(**variables):
        command = [program("docker-compose"), "--profile", "postgres", "config", "--format", "json"]
        return subprocess.run(command, cwd=ROOT, env={"PATH": os.environ["PATH"], **variables}, capture_output=True)

    assert b"BREAKEVEN_API_KEYS" in config().stderr
    services = json.loads(config(BREAKEVEN_API_KEYS="key").stdout)["services"]
    assert parse(services["train"]["command"])["serve"] is False
    assert (services["train"]["build"].get("target"), services["serve"]["build"]["target"]) == (None, "serve")
    assert services["serve"]["depends_on"]["train"]["condition"] == "service_completed_successfully"
    assert services["serve"]["volumes"][0]["source"] == services["train"]["volumes"][0]["source"]
    assert services["serve"]["ports"][0]["host_ip"] == "127.0.0.1"


def test_the_images_warm_up_reaches_every_kernel():
    subprocess.run([sys.executable, ROOT / "deploy/compile_kernels.py"], check=True)
