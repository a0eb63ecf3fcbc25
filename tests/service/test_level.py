"""A server's own level, from its option to what a sender is told."""

from stealth_model.service import Client
from stealth_model.service.server import Server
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
