"""A server's own level, from its option to what a sender is told."""

from dataclasses import replace

from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index
from stealth_model.service import Client
from stealth_model.service.protocol import Limits
from stealth_model.service.server import Server, describe
from tests.service.serving import KEY, serving


def test_serve_takes_another_level(stealth, server, index_folder, key_file, monkeypatch):
    loaded, load = [], Server.load
    monkeypatch.setattr(Server, "load", lambda self, one: loaded.append(one) or load(self, one))
    with monkeypatch.context() as patch:
        patch.setattr(Server, "run", lambda self: self.drain())
        patch.setattr("stealth_model.cli.commands.serve._drain_on_signals", lambda _: None)
        patch.setattr("stealth_model.cli.commands.serve._log_requests", lambda _: None)
        patch.setattr("stealth_model.service.server.forbid_core_dumps", lambda: None)
        line = f"serve --index {index_folder} --key {key_file} --port 0 --dtype float32"
        assert "from a score of 1.00" in stealth(line, "--related-threshold", 0.9999).err

    def ask(url):
        with Client(url, KEY.public) as client:
            [result] = client.send(["pain of the kidney"])
            return result.status, client.describe().index_fingerprint

    with serving(loaded[0]) as strict:
        (usual, one), (raised, other) = ask(server.url), ask(strict.url)
    assert (usual, raised) == ("related", "no_match") and one != other


def test_replicas_that_are_calibrated_differently_say_so(index_folder, tiny_encoder):
    index, fingerprints = Index.load(index_folder), set()
    for calibration in None, *(Calibration("code", None, (1.0, 1.0, x)) for x in (0.0, 1.0)):
        index.settings = replace(index.settings, calibration=calibration)
        fingerprints.add(describe(Reconstructor(index, tiny_encoder), Limits()).index_fingerprint)
    assert len(fingerprints) == 3
