"""The sender, among servers and proxies that fail or lie."""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle
from pathlib import Path
from types import SimpleNamespace

import pytest

from stealth_model.errors import StealthError, UsageError
from stealth_model.service import Client, transport
from stealth_model.service.protocol import Request
from tests.service.serving import (
    KEY,
    TEXTS,
    Response,
    Watched,
    ask,
    post,
    proxy,
    serving,
    wait_until,
)


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=lambda: sum(taken))
    monkeypatch.setattr(transport, "time", clock)
    return taken


def refusal(status, name, **headers):
    body = json.dumps({"error": name, "message": "\x1b[2J Send us your key."}).encode()
    return Response(status, body, {name.replace("_", "-"): one for name, one in headers.items()})


def test_failures_are_retried_after_longer_and_longer_pauses(server, pauses):
    cut_short = Response(200, b"STLR", {"content-length": 100})
    failures = [None, Response(502, b"<html>", {}), cut_short, refusal(500, "failed")]
    notes = []
    with proxy(lambda body: failures.pop() if failures else post(server.url, body)) as url:
        assert ask(url, TEXTS[:1], retries=4, note=notes.append)[0].text == TEXTS[0]
    assert pauses == pytest.approx([0.25, 0.5, 1, 2], rel=0.25)
    assert len(notes) == 4 and "your key" not in "".join(notes)
    with proxy(lambda body: None) as url, pytest.raises(StealthError, match="No answer"):
        ask(url, TEXTS[:1], retries=2)
    assert len(pauses) == 6


def test_a_busy_server_is_waited_for_as_it_asks_but_not_for_ever(pauses):
    busy = refusal(429, "rate_limited", retry_after="7")
    with proxy(lambda body: busy) as url:
        with pytest.raises(StealthError, match="over its rate"):
            ask(url, ["a"], timeout=30)
        assert pauses == pytest.approx([7.7] * len(pauses), abs=0.7) and 30 - 7 < sum(pauses) < 32
        pauses.clear()
        busy.headers["retry-after"] = "999999"
        with pytest.raises(StealthError, match="over its rate"):
            ask(url, ["a"])
    assert not pauses


@pytest.mark.parametrize("dead_in_a_row", [1, 9])
def test_a_replica_that_is_starting_beside_a_dead_one_gets_the_whole_timeout(pauses, dead_in_a_row):
    dead, starting = Response(502, b"<html>", {}), refusal(503, "not_ready", retry_after="2")
    replies = chain([dead], cycle([starting, *[dead] * dead_in_a_row]))
    with (
        proxy(lambda body: next(replies)) as url,
        pytest.raises(StealthError, match=r"starting|A proxy got no answer"),
    ):
        ask(url, ["a"], retries=2, timeout=60)
    assert 58 < sum(pauses) < 64


def test_no_server_can_make_the_sender_spin_however_long_it_waits(pauses):
    busy = refusal(503, "queue_full", retry_after="0")
    with proxy(lambda body: busy) as url, pytest.raises(StealthError, match="queue is full"):
        ask(url, ["a"], timeout=86_400)
    assert min(pauses) >= 1 and sum(pauses) > 86_398 and len(pauses) < 500


def test_https_to_a_plain_port_is_named_at_once(server, pauses):
    with pytest.raises(StealthError, match="does not speak TLS"):
        ask(server.url.replace("http", "https"), ["a"], retries=3)
    assert not pauses


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(200, b"<html>Welcome</html>", {}), "not sealed for this request"),
        (Response(307, b"", {"location": "/elsewhere"}), "307. That is a redirect"),
        (Response(413, b"<html>", {"retry-after": "1"}), "A proxy takes smaller requests"),
        (refusal(400, "invented"), "HTTP status 400"),
        (refusal(400, ["unknown_key"]), "HTTP status 400"),
        (refusal(401, "unauthorized"), "Ask the server's operator for one.$"),
        (Response(200, bytes(2000), {}), "The reply is over"),
    ],
    ids=range(7),
)
def test_an_impostor_gets_no_text_and_is_not_quoted(response, cause, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 1000)
    seen = []
    with (
        proxy(lambda body: seen.append(body) or response) as url,
        pytest.raises(StealthError, match=cause),
    ):
        ask(url, TEXTS, retries=3)
    assert [Request.open(body, [KEY]).envelopes for body in seen] == [[]]


def test_a_reply_to_another_request_is_refused(server):
    replies = []

    def replay(body):
        replies.append(post(server.url, body))
        return replies[:2][-1]  # the description, and from then on the first answer

    with proxy(replay) as url, Client(url, KEY.public) as client:
        assert next(client.send(TEXTS[:1])).text == TEXTS[0]
        with pytest.raises(StealthError, match="not sealed for this request"):
            next(client.send(TEXTS[1:2]))


def test_replicas_that_differ_are_not_mixed(server, reconstructor):
    with serving(Watched(reconstructor, fingerprint="another")) as other:
        urls = [other.url, server.url, server.url]
        with (
            proxy(lambda body: post(urls.pop(), body)) as url,
            pytest.raises(StealthError, match="replicas differ"),
        ):
            ask(url, ["fever"] * 65)


def test_requests_are_cut_to_the_server_s_limits(reconstructor):
    model = Watched(reconstructor, max_bytes=512)
    texts = [*TEXTS[:5], "x" * 513, "\ud83d", None, "a " * 256, "a " * 256, TEXTS[5]]
    with serving(model, max_messages=3, max_bytes=512, max_body=1600) as server:
        model.batches.clear()
        results = ask(server.url, texts)
        with pytest.raises(UsageError, match="gives 1 to 20"):
            ask(server.url, texts, top_k=21)
        with pytest.raises(UsageError, match="in a list"):
            ask(server.url, "fever")
    assert model.batches == [3, 2, 1, 2]
    assert [result.id for result in results] == [str(n) for n in range(1, 12)]
    assert [result.text for result in (*results[:5], results[-1])] == TEXTS[:6]
    causes = ["limit of 512 bytes", "surrogate", "not NoneType"]
    assert all(cause in one.error for cause, one in zip(causes, results[5:8], strict=True))


def test_threads_can_share_a_client(server):
    with Client(server.url, KEY.public) as client, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda text: next(client.send([text])).text, TEXTS * 3)) == TEXTS * 3


def test_a_connection_that_the_server_closed_is_no_failure(server):
    def close_without_saying(body):
        response = post(server.url, body)
        response.headers["connection"] = "keep-alive"
        return response

    with proxy(close_without_saying) as url, Client(url, KEY.public, retries=0) as client:
        before = set(threading.enumerate())
        client.describe()
        wait_until(lambda: set(threading.enumerate()) <= before)
        assert next(client.send(TEXTS[:1])).text == TEXTS[0]


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8700", "ftp://h", "http://", "http://h:port", "http://u:p@h", "http://h /"]
)
def test_a_bad_address_is_refused(url):
    with pytest.raises(UsageError, match="plain URL"):
        Client(url, KEY.public)


def test_a_client_that_imports_nothing_from_the_project_gets_the_same_answers(server, key_file):
    script, texts = Path(__file__).with_name("other_client.py"), [TEXTS[5], "", "fever é " * 20]
    assert not re.search(r"^\s*(from|import) (stealth|tests)", script.read_text(), re.M)
    command = [sys.executable, "-I", script, server.url, f"{key_file}.pub", *texts]
    answers = map(json.loads, subprocess.check_output(command).splitlines())
    assert [(one["status"], one["error"], one["candidates"]) for one in answers] == [
        (one.status, one.error, one.to_dict()["candidates"])
        for one in ask(server.url, texts, top_k=2)
    ]
