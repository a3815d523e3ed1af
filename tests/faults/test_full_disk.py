"""On a real file system, which exists in a private mount namespace only."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import contextlib, io, os, re, shutil, tempfile
from pathlib import Path

import pipeline
from pipeline import commands, stages
from pipeline.cli import main
from pipeline.tracking.reader import Store

RUN = ["+experiment=linreg", "svi.steps=50", "svi.draws=200", "nuts.draws=100", "data.test_rows=20"]
main(RUN)
expected, real_fit = Path("results/linreg/summary.json").read_text(), stages.fit


def fit_then_fill(job, problem, method, progress):
    fitted = real_fit(job, problem, method, progress)
    if method.name == "svi":
        with open("filler", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(".").free - left)
    return fitted


stages.fit = fit_then_fill
for count, left in enumerate([0, 20_000, 300_000, 1_000_000, 3_000_000, 9_000_000], start=2):
    with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.suppress(SystemExit):
        main(RUN)
    os.unlink("filler")
    print(left, errors.getvalue())
    out = re.search(r"pyrometer log (.*)|results are in (.*)\\. Move", errors.getvalue())
    out = out[1] or out[2]
    for folder in (out, "results/linreg"):
        assert Path(folder, "summary.json").read_text() == expected
        assert pipeline.load(f"{folder}/nuts").draws["bias"].shape == (4, 100)
    commands.main(["log", out])
    runs = Store().runs()
    assert [run.status for run in runs] == ["finished"] * 3 * count
    assert Store().artifact(runs[2], "summary.json").read_text() == expected
    assert pipeline.load(Store().artifact(runs[0], "posterior.nc")).draws["bias"].shape == (4, 100)
"""


@pytest.mark.slow
def test_a_finished_fit_survives_a_full_disk_and_is_logged_later(tmp_path):
    (tmp_path / "small").mkdir()
    mounted = 'mount -t tmpfs -o size=100m tmpfs small && cd small && exec "$@"'
    private = ["unshare", "--mount", "--map-root-user", "sh", "-c", mounted, "-"]
    if sys.platform != "linux" or subprocess.run([*private, "true"], cwd=tmp_path).returncode:
        pytest.skip("cannot mount a file system in a private namespace")
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    subprocess.run([*private, sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, check=True)
