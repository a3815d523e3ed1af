import subprocess
import sys

import numpy as np

from benchmarks import gpu
from pipeline.inference import devices

# None in sys.modules makes an import fail.
BARE = """
import sys
sys.modules.update(dict.fromkeys(
    "hydra omegaconf mlflow dvc streamlit plotly rich pandas xarray pyarrow arviz_stats psutil pytest".split()
))
from benchmarks import gpu
sys.exit(gpu.main(["--rehearse", "--cases", "logistic, nuts", "--settings", "compiled, float32", "--rows"]))
"""


def test_the_gpu_command_needs_neither_hydra_nor_mlflow(pytestconfig):
    run = subprocess.run(
        [sys.executable, "-c", BARE], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert "ok   logistic, nuts; compiled, float32" in run.stdout


def test_it_skips_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(devices, "find_gpu", lambda: None)
    assert gpu.main([]) == 0
    assert "Skipped" in capsys.readouterr().out


def test_it_sees_a_shift_or_a_change_of_spread():
    draws = np.random.default_rng(0).normal(size=(2, 2000))
    np.testing.assert_allclose(gpu.differences({"z": draws / 2 + 1}, {"z": draws}), (1, 2), atol=0.05)
