"""Fixtures for the whole suite. Imports are local: tests/kernels runs without most of them."""

import os
from pathlib import Path

import pytest

SHARED_DATA = Path(os.environ.get("STEALTH_DATA") or Path(__file__).parents[2] / "shared" / "data")

WORDS = """the a of and with without due to in acute chronic left right heart lung kidney liver
fever pain failure disease disorder infection injury fracture diabetes asthma type other
##s ##ed ##ing ##itis"""


def pytest_configure(config):
    # Parallel workers already fill the cores.
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are absent: set STEALTH_DATA (see docs/paper/data.md)")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tiny_reference(tmp_path_factory):
    """The folder of a random two-layer BERT sentence encoder whose window is 62 pieces."""
    from tests.random_reference import write_reference

    return write_reference(tmp_path_factory.mktemp("tiny-reference"), WORDS.split())


@pytest.fixture(scope="session")
def tiny_space(tiny_reference):
    from stealth_model.encoder import Space
    from stealth_model.encoder.spaces.levels import Levels

    space = Space.fit(str(tiny_reference), WORDS.split())
    space.levels = Levels()  # the familiar ones; those of random weights mean nothing
    return space


@pytest.fixture(scope="session")
def tiny_encoder(tiny_space):
    from stealth_model.encoder import load_encoder

    return load_encoder(space=tiny_space, device="cpu")


@pytest.fixture(scope="session")
def full_encoder():
    from stealth_model.encoder import load_encoder

    return load_encoder(device="cpu")


@pytest.fixture(scope="session")
def tiny_list(tmp_path_factory):
    """A tabular list of ICD-10-CM in the tiny encoder's words."""
    from tests.coding.tabular import tabular

    (file := tmp_path_factory.mktemp("code-set") / "icd10cm-tabular-2031.xml").write_text(tabular())
    return file


@pytest.fixture(scope="session")
def coded(tiny_encoder, tiny_list):
    """A reconstructor that gives codes from that list, with a head that follows a note's marks."""
    from tests.coding.tabular import coding_reconstructor

    return coding_reconstructor(tiny_encoder, tiny_list)
