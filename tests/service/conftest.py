import pytest

from tests.cli.conftest import stealth  # noqa: F401
from tests.service.serving import CORPUS, KEY, serving


@pytest.fixture(scope="session")
def index_folder(tiny_space, tmp_path_factory):
    from stealth_model.retrieval import Index

    folder = tmp_path_factory.mktemp("service") / "index"
    Index.build(CORPUS, space=tiny_space, out=folder)
    return folder


@pytest.fixture(scope="session")
def reconstructor(index_folder, tiny_encoder):
    from stealth_model.pipeline import Reconstructor

    return Reconstructor(index_folder, tiny_encoder)


@pytest.fixture(scope="module")
def server(reconstructor):
    with serving(reconstructor) as running:
        yield running


@pytest.fixture(scope="session")
def key_file(tmp_path_factory):
    KEY.save(path := tmp_path_factory.mktemp("keys") / "server.key")
    return path
