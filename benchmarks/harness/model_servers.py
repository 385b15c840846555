"""MLServer and BentoML, each as one process that scores, with logs, metrics and telemetry off."""

import json

from harness.environments import BENCHMARKS, python
from harness.servers import HOST, free_port, running

MLSERVER_MODEL = "/v2/models/model"


def mlserver(folder, home, form, batch=0):
    """`form` is pipeline or onnx. `batch` is the most requests that adaptive batching joins, or 0 for none."""
    port = free_port()
    server = {"host": HOST, "http_port": port, "grpc_port": free_port(), "parallel_workers": 0}
    server |= {"debug": False, "metrics_endpoint": None, "gzip_enabled": False}
    server |= {"metrics_dir": str(home / "metrics"), "environments_dir": str(home / "environments")}
    model = {"name": "model", "implementation": "peers.in_mlserver.Runtime"}
    model |= {"max_batch_size": batch, "max_batch_time": 0.01 if batch else 0}
    home.mkdir(exist_ok=True)
    (home / "settings.json").write_text(json.dumps(server))
    (home / "model-settings.json").write_text(json.dumps(model))
    command = [python("mlserver").with_name("mlserver"), "start", home]
    env = {"PEER_FOLDER": str(folder), "PEER_MODEL": form, "PYTHONPATH": str(BENCHMARKS)}
    return running(command, port, f"{MLSERVER_MODEL}/ready", env=env)


def bentoml(folder, home, form, batch=0):
    port = free_port()
    command = [python("peers"), "-m", "bentoml", "serve", "peers.in_bentoml:Service", "--host", HOST, "--port", port]
    env = {"PEER_FOLDER": folder, "PEER_MODEL": form, "PEER_BATCH": batch}
    env |= {"BENTOML_HOME": home, "BENTOML_DO_NOT_TRACK": True}
    return running(command, port, "/readyz", env={name: str(value) for name, value in env.items()})
