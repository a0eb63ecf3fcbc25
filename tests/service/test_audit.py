"""The audit trail, and the tokens whose senders it names."""

import json
import logging
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from stealth_model.errors import StealthError, UsageError
from stealth_model.service import audit
from stealth_model.service.protocol import Limits, Request
from stealth_model.service.server import Server
from stealth_model.service.tokens import TokenFolder, read_token
from tests.service.serving import KEY, get, post, sealed, serving, token_of

DAY = timedelta(1)


def test_each_request_has_one_line_that_names_its_sender(reconstructor, trail, tmp_path):
    folder, now = tmp_path / "tokens", datetime.now(UTC)
    late, old = token_of(folder, "late", now - DAY), token_of(folder, "a")
    TokenFolder(folder).revoke("a")
    token = token_of(folder, "a", now + DAY)
    cases = [
        (sealed(["x", "y"], token=token), 200, "a", 2, "answered"),
        (sealed([], token=token), 200, "a", 0, "answered"),
        (sealed(["x"], token=old), 401, "a", 1, "revoked"),
        (sealed(["x"], token=late), 401, "late", 1, "expired"),
        (sealed(["x"]), 401, None, 1, "unauthorized"),
        (sealed(["x"] * 3, token=token), 413, "a", 3, "too_many_messages"),
        (sealed(["x"] * 3, token=old), 401, "a", 3, "revoked"),
        (sealed(["x"], token=token, top_k=0), 400, "a", 1, "malformed"),
        (sealed(["x"], token=token, top_k=99), 422, "a", 1, "unsupported"),
        (sealed(["x" * 4000], token=token), 200, "a", 1, "answered"),
        (sealed(["x"], token=token), 429, "a", 1, "rate_limited"),
        (b"junk", 400, None, None, "malformed"),
        (bytes(Limits.max_body + 1), 413, None, None, "too_large"),
        (sealed(["x"], token=late[:-48] + "0" * 48), 401, None, 1, "unauthorized"),
    ]
    with serving(reconstructor, tokens=folder, max_messages=2, rate=3) as server:
        assert get(server.url, "/healthz").status == 200
        assert [post(server.url, case[0]).status for case in cases] == [case[1] for case in cases]
    assert trail("sender", "messages", "outcome") == [case[2:] for case in cases]
    assert trail("unverified_sender") == [(None,)] * (len(cases) - 1) + [("late",)]
    for address, time in trail("address", "time"):
        assert address == "127.0.0.1" and time.endswith("Z")
        assert now - timedelta(milliseconds=1) <= datetime.fromisoformat(time) <= datetime.now(UTC)


def test_a_server_that_is_starting_names_whom_it_refuses(trail, tmp_path):
    token = token_of(tmp_path / "tokens", "a")
    with Server([KEY], port=0, tokens=tmp_path / "tokens") as server:
        post(server.url, sealed(["x"], token=token))
    assert trail("sender", "messages", "outcome") == [("a", 1, "not_ready")]


@pytest.mark.parametrize(
    ("proxies", "header", "logged"),
    [
        ([], "192.0.2.1", ("127.0.0.1", None, "192.0.2.1")),
        (["10.0.0.0/8"], "192.0.2.1", ("127.0.0.1", None, "192.0.2.1")),
        (["127.0.0.1"], "192.0.2.1", ("192.0.2.1", "127.0.0.1", None)),
        (["127.0.0.1"], "192.0.2.9, 192.0.2.1", ("192.0.2.1", "127.0.0.1", "192.0.2.9")),
        (["127.0.0.1", "10.0.0.0/8"], "2001:db8::1,10.1.1.1", ("2001:db8::1", "127.0.0.1", None)),
        (["127.0.0.1"], '192.0.2.1, chest pain"', ("127.0.0.1", None, None)),
        (["127.0.0.1"], "fe80::1%chest pain", ("fe80::1", "127.0.0.1", None)),
    ],
    ids=range(7),
)
def test_only_a_named_proxy_is_believed_about_an_address(trail, proxies, header, logged):
    with Server([KEY], port=0, proxies=proxies) as server:
        post(server.url, sealed([]), {"X-Forwarded-For": header})
    assert trail("address", "proxy", "unverified_address") == [logged]


def test_a_proxy_is_not_named_by_a_host_name():
    with pytest.raises(UsageError, match="not an IP address or network"):
        Server([KEY], port=0, proxies=["nginx"])


def test_no_line_holds_a_text_a_key_or_a_token(reconstructor, caplog, tmp_path):
    token = token_of(tmp_path / "tokens", "a")
    caplog.set_level(logging.DEBUG, "stealth_model")
    with serving(reconstructor, tokens=tmp_path / "tokens") as server:
        for sent in token, token[:-1], "chest pain":
            request = Request.of(["chest pain"], token=sent)
            post(server.url, request.seal(KEY.public), {"X-Forwarded-For": token})
    assert len(caplog.messages) == 3
    values = {value for line in caplog.messages for value in list(json.loads(line).values())[1:]}
    words = {value for value in values if isinstance(value, str)}
    assert words == {"a", "127.0.0.1", "answered", "unauthorized"}


def test_the_trail_s_file_is_appended_to_and_survives_rotation(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, audit.log.name)
    for name in "handlers", "propagate":
        monkeypatch.setattr(audit.log, name, getattr(audit.log, name))
    (path := tmp_path / "audit.jsonl").write_text("{}\n")
    audit.append_to(path)
    audit.Entry(address="::1").write()
    rotated = path.rename(tmp_path / "audit.1")
    audit.Entry(address="::2").write()
    audit.log.handlers[0].close()
    assert len(rotated.read_text().splitlines()) == 2
    assert json.loads(path.read_text())["address"] == "::2"
    assert sys.platform == "win32" or path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(StealthError, match="Cannot write"):
        audit.append_to(tmp_path / "absent" / "audit.jsonl")


def test_a_token_expires_when_it_was_told_to(stealth):
    tokens = TokenFolder("tokens")
    for name, expires in {"a": "90d", "b": "2999-06-30", "c": "2999-06-30T02:00+02:00"}.items():
        done = stealth(f"token add {name} --tokens tokens --out {name} --expires {expires}")
        assert tokens.check(read_token(name)) == (name, "valid")
    assert "expires at 2999-06-30 00:00 UTC" in done.err
    assert tokens.grant("b").expires == tokens.grant("c").expires
    assert 89.9 * DAY < tokens.grant("a").expires - datetime.now(UTC) <= 90 * DAY
    tokens.add("d", "d", datetime(2020, 1, 2, tzinfo=UTC))
    listed = stealth("token list --tokens tokens")
    assert listed.out == "a\nb\nc\n" and "d expired at 2020-01-02 00:00 UTC" in listed.err


@pytest.mark.parametrize("expires", ["90", "01/02/2999", "0d", "2020-01-02", f"{10**12}d"])
def test_an_expiry_that_is_unclear_or_past_makes_no_token(stealth, expires):
    done = stealth(f"token add a --tokens tokens --out a --expires {expires}")
    assert done.status == 2 and "--expires is" in done.error and not list(Path().iterdir())


@pytest.mark.parametrize("expires", ["soon", "", 0, "2999-01-01"])
def test_a_damaged_expiry_admits_nobody_and_can_be_revoked(stealth, expires):
    tokens, token = TokenFolder("tokens"), token_of(Path("tokens"), "a")
    file = Path("tokens/a.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"expires": expires}))
    assert tokens.check(token) == ("a", "unknown")
    assert "admits nobody" in stealth("token list --tokens tokens").err
    tokens.revoke("a")
    assert tokens.senders() == []
