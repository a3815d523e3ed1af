import pytest

from pipeline.inference.model.isolation import isolated


@pytest.fixture(autouse=True)
def float64():
    with isolated(seed=0):
        yield
