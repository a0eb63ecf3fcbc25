import json
import logging
import shutil
import subprocess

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


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    line = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test -addext"
    command = [*line.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {"tls_cert": folder / "cert", "tls_key": folder / "key"}


@pytest.fixture
def trail(caplog):
    """Gives some fields of each line of the audit trail so far."""
    caplog.set_level(logging.INFO, name := "stealth_model.service.audit")

    def read(*fields):
        lines = [json.loads(one.getMessage()) for one in caplog.records if one.name == name]
        return [tuple(line[field] for field in fields) for line in lines]

    return read
