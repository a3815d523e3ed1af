"""The UCI benchmark's command."""

import json
import sys

import pytest

from benchmarks import uci


def run(monkeypatch, out, *arguments):
    monkeypatch.setattr(sys, "argv", ["uci", *arguments, "--sets", "yacht", "--out", str(out)])
    uci.main()
    return [json.loads(line) for line in out.read_text().splitlines()]


def test_a_rerun_fits_only_the_splits_that_are_lacking(reference, monkeypatch, tmp_path):
    quick = ["model.hidden=[2]", "svi.steps=20", "svi.draws=20", "--methods", "svi", "--splits"]
    first = run(monkeypatch, tmp_path / "uci.jsonl", *quick, "1")
    both = run(monkeypatch, tmp_path / "uci.jsonl", *quick, "2")
    assert both[:1] == first and [fit["split"] for fit in both] == [0, 1]


@pytest.mark.slow
def test_the_default_network_beats_the_published_yacht_score(reference, monkeypatch, tmp_path):
    fits = run(monkeypatch, tmp_path / "uci.jsonl", "--methods", "nuts", "--splits", "3")
    assert sum(fit["test_log_likelihood"] for fit in fits) / 3 > -1.18
