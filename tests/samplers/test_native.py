import subprocess
import sys

import pytest

from pipeline.samplers import native


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """An empty cache, in which compiling is a copy of the real code."""
    native.load()
    code, calls = native._read(native._cache_file()), []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(native, "_compile", lambda: calls.append(1) or code)
    return calls


def reload():
    return native._loops.__wrapped__()


def test_the_code_is_compiled_once_and_again_if_damaged(compilations, capsys):
    capsys.readouterr()
    reload()
    reload()
    assert capsys.readouterr().err.count("Compiling the samplers") == 1
    assert len(compilations) == 1
    path = native._cache_file()
    path.write_bytes(path.read_bytes()[:-100])
    reload()
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_no_error(compilations, tmp_path):
    (tmp_path / "pyrometer").touch()
    assert set(reload()[1]) == set(native.ENTRY_POINTS)


def test_a_warm_load_needs_no_numba():
    native.load()
    script = "import sys; from pipeline.samplers import mcmc, native; native.load()"
    subprocess.run([sys.executable, "-c", script + "; assert 'numba' not in sys.modules"], check=True)
