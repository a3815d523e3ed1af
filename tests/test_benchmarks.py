"""The benchmark's bookkeeping. Its times are never asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.results import Entry, advantage, markdown, summarise


def run(variant, rate, wrong=False, first_call=None):
    first = {"first_call": first_call, "compile": 1.0} if first_call else {}
    return {"variant": variant, "rate": rate, "mistakes": ["mu is off"] * wrong} | first


def test_a_wrong_run_earns_no_rate():
    fast_but_wrong = [run("dense", 900, True, 3.0), run("dense", 900, True), run("dense", 900)]
    slow = [run("diagonal", 10, first_call=4.0), run("diagonal", 30), run("diagonal", 20)]
    entry = summarise(fast_but_wrong + slow)
    assert (entry.variant, entry.rate) == ("diagonal", 20)
    assert summarise(fast_but_wrong) == Entry(failure="wrong")


def test_ours_is_set_against_the_best_peer_with_an_answer():
    row = {
        "pyrometer": Entry(rate=100, first_call=1),
        "nutpie": Entry(rate=20, first_call=8),
        "numpyro": Entry(rate=10, first_call=4),
        "pyro": Entry(failure="over 8 s"),
    }
    assert (advantage(row, "rate"), advantage(row, "first_call")) == (5, 4)
    assert advantage(row | {"pyrometer": Entry(failure="wrong")}, "rate") is None


def test_the_table_shows_failures():
    tools = {"pyrometer": [run("defaults", 123_456, first_call=1.5)], "pyro": [{"failure": "over 8 s"}]}
    page = markdown({"machine": "m", "versions": {}, "nuts": {"hmm": tools}, "svi": {}})
    assert "| hmm | 123,000 | over 8 s |" in page


@pytest.mark.slow
def test_the_command_measures_and_checks(tmp_path):
    out = tmp_path / "results.json"
    options = ["--tools", "pyrometer", "--models", "linreg", "--seeds", "2", "--out", out]
    subprocess.run([sys.executable, "-m", "benchmarks", *options], cwd=Path(__file__).parents[1], check=True)
    results = json.loads(out.read_text())
    for method in ("nuts", "svi"):
        assert [record["mistakes"] for record in results[method]["linreg"]["pyrometer"]] == [[], []]
