"""Peers that keep the server waiting are cut off, shut nobody out, and leave the log alone."""

import socket
import ssl
import sys
from contextlib import ExitStack, suppress
from http.client import IncompleteRead

import pytest

from stealth_model.service import connections, endpoints
from stealth_model.service.protocol import PATH
from tests.service.serving import (
    TEXTS,
    Stepped,
    Watched,
    ask,
    connect,
    get,
    metrics,
    post,
    queued,
    response_of,
    sealed,
    serving,
    start_post,
    start_upload,
    wait_until,
)

HALF_A_HEAD = b"GET /healthz HTTP/1.1\r\nHo"
HALF_A_HELLO = b"\x16\x03\x01\x02\x00\x01"


def stalled(server, sent=b"", source="127.0.0.1"):
    port = int(server.url.rpartition(":")[2])
    peer = socket.create_connection(("127.0.0.1", port), 60, (source, 0))
    peer.sendall(sent.replace(b"PORT", b"%d" % port))
    return peer


def half_a_body(path=PATH):
    return f"POST {path} HTTP/1.1\r\nHost: localhost:PORT\r\nContent-Length: 99\r\n\r\nST".encode()


def until_closed(peer):
    read = b""
    with peer, suppress(ConnectionError, ssl.SSLError):
        while chunk := peer.recv(2**16):
            read += chunk
    return read


def trickle(peer):
    """Send a byte at a time, until the server has hung up."""
    with pytest.raises(ConnectionError):
        wait_until(lambda: peer.sendall(b"x"), 60)


def all_closed(server):
    wait_until(lambda: not server._http._open, 60)


def test_a_connection_that_sends_no_whole_head_is_closed(server, monkeypatch, caplog):
    monkeypatch.setattr(connections, "_FIRST_HEAD_SECONDS", 0.1)
    for sent in b"", HALF_A_HEAD:
        assert until_closed(stalled(server, sent)) == b""
    with stalled(server, HALF_A_HEAD) as peer:
        trickle(peer)
    assert b" 400 " in until_closed(stalled(server, b"not HTTP\r\n"))
    assert not caplog.records


def test_a_stalled_tls_handshake_is_closed(reconstructor, tls, monkeypatch, caplog):
    with serving(reconstructor, **tls) as server:
        context = ssl.create_default_context(cafile=tls["tls_cert"])
        monkeypatch.setattr(connections, "IDLE_SECONDS", 0.1)
        peer = context.wrap_socket(stalled(server), server_hostname="127.0.0.1")
        peer.sendall(HALF_A_HEAD + b"st: a\r\n\r\n")
        all_closed(server)  # though the peer never answers the server's goodbye
        peer.close()
        monkeypatch.setattr(connections, "_FIRST_HEAD_SECONDS", 0.1)
        for sent in b"", HALF_A_HELLO, b"not TLS\r\n":
            until_closed(stalled(server, sent))
        all_closed(server)
    assert not caplog.records


def test_after_a_reply_a_connection_cannot_idle_or_trickle_for_ever(server, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.1)
    for then in b"", b"\r\n", HALF_A_HEAD:
        with connect(server.url) as connection:
            connection.request("GET", "/healthz")
            assert response_of(connection).status == 200
            with suppress(ConnectionError):
                connection.send(then)
            assert until_closed(connection.sock) == b""
    with stalled(server, half_a_body("/absent").replace(b"99", b"999999")) as peer:
        trickle(peer)


def test_a_stalled_or_trickling_body_is_refused_and_closed(server, monkeypatch, trail):
    monkeypatch.setattr(endpoints, "UPLOAD_SECONDS", 0.1)
    assert b" 408 " in until_closed(stalled(server, half_a_body()))
    with connect(server.url) as connection:
        trickle(start_upload(connection, 99_999).sock)
    assert trail("outcome") == [("too_slow",)] * 2


def test_a_request_in_the_queue_has_no_deadline(reconstructor):
    model = Stepped(reconstructor)
    with serving(model) as server, model.hold(), connect(server.url) as connection:
        start_post(connection, sealed(["a"]))
        queued(server, 1)
        wait_until(lambda: len(server._http._open) == 1)
        assert not server._http._deadlines


@pytest.mark.parametrize(
    ("limit", "value"), [("IDLE_SECONDS", 0.5), ("_UNREAD_MILLISECONDS", 100)], ids=["own", "tcp"]
)
def test_a_reply_that_nobody_reads_is_dropped(reconstructor, monkeypatch, limit, value):
    if limit != "IDLE_SECONDS" and sys.platform != "linux":
        pytest.skip("it takes a socket option of Linux")
    monkeypatch.setattr(connections, limit, value)
    model = Watched(reconstructor, records=lambda *_, **__: [bytes(2**24)])
    with serving(model) as server, connect(server.url) as connection:
        response = start_post(connection, sealed(["a"])).getresponse()
        wait_until(lambda: not server._http._open, 20)
        with pytest.raises((ConnectionError, IncompleteRead)):
            response.read()


def test_endless_headers_are_cut_off_but_a_long_lived_connection_is_not(server):
    with connect(server.url) as connection:
        for _ in range(3):
            connection.request("POST", PATH, bytes(200_000), {"Filler": "x" * 30_000})
            assert response_of(connection).error == "malformed"
        connection.send(b"GET /healthz HTTP/1.1\r\nFiller: ")
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                connection.send(b"x" * 65_536)


@pytest.fixture
def few_connections(monkeypatch):
    monkeypatch.setattr(connections, "_MOST_CONNECTIONS", 8)
    monkeypatch.setattr(connections, "_FIRST_HEAD_SECONDS", 600)


@pytest.mark.usefixtures("few_connections")
@pytest.mark.parametrize("sent", [b"", HALF_A_HEAD, half_a_body()], ids=["none", "head", "body"])
def test_stalled_connections_make_way_for_others(reconstructor, caplog, sent):
    model = Stepped(reconstructor)
    with serving(model) as server, ExitStack() as stack:
        with model.hold():
            early = start_post(stack.enter_context(connect(server.url)), sealed(["a"]))
            queued(server, 1)
            for _ in range(40):
                stack.enter_context(stalled(server, sent))
            assert get(server.url, "/healthz").status == get(server.url, "/readyz").status == 200
            counted = metrics(server.url)
        assert response_of(early).status == post(server.url, sealed(["a"])).status == 200
    assert counted["stealth_connections"] <= 9
    assert counted["stealth_connections_cut_total displaced"] >= 33
    assert not [record for record in caplog.records if record.levelname != "INFO"]


@pytest.mark.usefixtures("few_connections")
def test_stalled_handshakes_make_way_and_do_not_hold_up_a_drain(reconstructor, tls):
    with ExitStack() as stack:
        with serving(reconstructor, **tls) as server:
            peers = [stack.enter_context(stalled(server, HALF_A_HELLO)) for _ in range(20)]
            assert ask(server.url, TEXTS[:1], ca_file=tls["tls_cert"])[0].text == TEXTS[0]
            assert len(server._http._open) <= 9
        assert not any(map(until_closed, peers))


@pytest.mark.usefixtures("few_connections")
@pytest.mark.skipif(sys.platform != "linux", reason="it takes a second loopback address")
def test_a_flood_from_one_address_spares_a_slow_upload_from_another(reconstructor):
    body = sealed(["a"])
    with serving(reconstructor) as server, ExitStack() as stack:
        slow = start_upload(stack.enter_context(connect(server.url)), len(body))
        for _ in range(40):
            stack.enter_context(stalled(server, source="127.0.0.2"))
        assert get(server.url, "/healthz").status == 200
        slow.send(body)
        assert response_of(slow).status == 200


def test_connections_leave_the_process_some_files(monkeypatch):
    resource = pytest.importorskip("resource")
    for files, most in (256, 192), (1024, 768), (10**6, 1024), (resource.RLIM_INFINITY, 1024):
        monkeypatch.setattr(resource, "getrlimit", lambda _, files=files: (files, files))
        assert connections.most_connections() == most
