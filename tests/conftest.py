import os
import signal
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def no_outside_store(tmp_path_factory):
    """Tests must never log to the store that the developer's shell names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("HYDRA_FULL_ERROR", raising=False)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))  # holds the signing key
        yield


@pytest.fixture(scope="session", autouse=True)
def handle_ctrl_c():
    """A shell's background job ignores SIGINT, and the tests that send it would wait for ever."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference():
    """The folder of published data sets and posteriors."""
    folder = Path(os.environ.get("PYROMETER_REFERENCE", ROOT.parent / "shared" / "reference"))
    if not folder.is_dir():
        pytest.skip("set PYROMETER_REFERENCE to the folder of reference data")
    return folder


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """A new mlflow.db to copy, as making one takes over a second."""
    from pipeline.tracking.store import connect, resolve_uri

    database = tmp_path_factory.mktemp("store") / "mlflow.db"
    connect(resolve_uri(str(database)))
    return database


@pytest.fixture
def project(tmp_path, monkeypatch, empty_store):
    """A working directory with an empty store."""
    (tmp_path / "mlflow.db").write_bytes(empty_store.read_bytes())
    monkeypatch.chdir(tmp_path)
    return tmp_path
