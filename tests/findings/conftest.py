import pytest

from stealth_model.encoder import load_encoder
from stealth_model.findings.finder import Finder


@pytest.fixture(scope="session")
def finder():
    """The shipped head."""
    return Finder.of(load_encoder("clinical", device="cpu"))
