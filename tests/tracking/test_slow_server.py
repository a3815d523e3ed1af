import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pipeline.tracking.store import ENVIRONMENT
from pipeline.tracking.writer import Tracker


class StoreHandler(BaseHTTPRequestHandler):
    """Answers every request with one experiment and one run."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        self.server.endpoints.append(endpoint)
        time.sleep(self.server.delays.get(endpoint, 0))
        info = {"run_id": "1", "experiment_id": "1", "artifact_uri": "mlflow-artifacts:/1/1/artifacts"}
        info["lifecycle_stage"] = "active"
        reply = {"experiment": {"experiment_id": "1"}, "run": {"info": info}, "run_info": info}
        self.send_response(503 if endpoint in self.server.unavailable else 200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr("pipeline.tracking.store.FIRST_CONTACT_TIMEOUT_SECONDS", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), StoreHandler) as server:
        server.endpoints, server.delays, server.unavailable = [], {}, set()
        server.uri = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_short_timeout_covers_the_first_contact_and_no_upload(server):
    assert "MLFLOW_HTTP_REQUEST_TIMEOUT" not in ENVIRONMENT
    server.delays = {"large.bin": 1.5}
    Path("large.bin").write_bytes(b"0")
    tracker = Tracker(server.uri, "demo", {})
    with tracker.run("svi", {}, {}) as run:
        run.log_files([Path("large.bin")])
    assert tracker.failure is None and server.endpoints.count("large.bin") == 1

    server.delays = {"health": 1.5}
    assert "timed out" in str(Tracker(server.uri, "demo", {}).failure)


def test_a_refused_batch_is_a_failure_under_asynchronous_logging(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    tracker = Tracker(server.uri, "demo", {})
    with tracker.run("svi", {}, {}) as run:
        assert tracker.failure is None
        server.unavailable = {"log-batch"}
        run.log({"rmse": 1})
        assert "INTERNAL_ERROR" in str(tracker.failure)
