import pytest

from stealth_model.crypto import SCHEMES, Key


@pytest.fixture(scope="session")
def key():
    return Key.generate()


@pytest.fixture(params=SCHEMES)
def scheme(request):
    return request.param
