import pytest


@pytest.fixture(params=["compiled", "pyro"])
def engine(request):
    return request.param
