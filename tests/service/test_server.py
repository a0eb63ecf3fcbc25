import itertools
import json
import logging
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from stealth_model.answers.records import unpack
from stealth_model.answers.results import Candidate, Result
from stealth_model.crypto import Key, encrypt
from stealth_model.errors import StealthError, UsageError
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index
from stealth_model.service import Client, ServerKey, batching
from stealth_model.service.admission import Admission
from stealth_model.service.protocol import PATH, Limits, Reply, Request
from stealth_model.service.refusals import CHALLENGE, REFUSALS, Refusal
from stealth_model.service.scheduling import load_of
from stealth_model.service.server import Server, listening_address
from stealth_model.service.tokens import TokenFolder, read_token
from tests.service.serving import (
    KEY,
    TEXTS,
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
    start_upload,
    wait_until,
)


def test_the_answers_are_the_library_s(server, reconstructor):
    texts, key = [*TEXTS[:3], "fever with pain", "", "asthma " * 30], Key.generate()
    envelopes = [encrypt(text, key, pad=True, id=str(n)) for n, text in enumerate(texts, 1)]
    results = ask(server.url, texts, top_k=3)
    assert results == list(reconstructor.reconstruct(envelopes, key, top_k=3))
    assert [result.text for result in results[:3]] == TEXTS[:3]
    assert results[4].status == "error"


def test_a_reply_s_size_does_not_depend_on_the_answers(server):
    texts = [TEXTS[0], "zzz 123 ?", "", "熱がある"]
    assert len({result.status for result in ask(server.url, texts)}) >= 3
    assert len({len(post(server.url, sealed([text])).body) for text in texts}) == 1


def test_the_server_never_reads_an_answer(server, reconstructor, monkeypatch):
    for kind, method in [(Result, "__init__"), (Candidate, "__init__"), (Index, "__getitem__")]:
        monkeypatch.setattr(kind, method, None)
    assert post(server.url, sealed([TEXTS[0], "fever", ""])).status == 200
    with pytest.raises(StealthError, match="record is damaged"):  # the sender does read it
        ask(server.url, TEXTS[:1])


def test_no_metric_or_log_line_depends_on_what_was_said(reconstructor, caplog):
    def traces(texts):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "stealth_model"), serving(reconstructor) as server:
            statuses = {result.status for result in ask(server.url, texts)}
            counted = metrics(server.url)
            logged = [json.loads(line) | {"time": 0, "ms": 0} for line in caplog.messages]
        timed = ("process_", "_created", "_seconds_sum", "_seconds_bucket")
        counted = {name: n for name, n in counted.items() if not any(t in name for t in timed)}
        return statuses, counted, logged

    good, bad = traces(TEXTS[:3]), traces(["", " ", "熱がある"])
    assert (good[0], bad[0]) == ({"match"}, {"error"})
    assert good[1:] == bad[1:]
    assert good[1]["stealth_batch_messages_sum"] == 3
    assert good[2][-1]["messages"] == 3


def test_waiting_requests_share_a_batch_and_each_gets_its_own_answer(reconstructor):
    model = Watched(reconstructor)
    with serving(model) as server, ThreadPoolExecutor(17) as pool:
        model.gate.clear()
        model.batches.clear()
        pool.submit(ask, server.url, ["first"])
        wait_until(lambda: model.batches)
        asked = [
            pool.submit(ask, server.url, ["", text], top_k=1 + n % 2)
            for n, text in enumerate(TEXTS)
        ]
        queued(server, 33)
        model.gate.set()
        for n, (text, future) in enumerate(zip(TEXTS, asked, strict=True)):
            blank, result = future.result()
            assert (blank.status, result.text, len(result.candidates)) == ("error", text, 1 + n % 2)
    assert model.batches == [1, 16, 16]


def test_senders_that_come_straight_back_stay_in_one_batch(reconstructor, monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(step=60).__next__)  # so no pause runs out
    monkeypatch.setattr(batching, "time", clock)
    monkeypatch.setattr(batching, "_LONGEST_PAUSE", 60)
    model = Watched(reconstructor)
    with serving(model) as server, ThreadPoolExecutor(4) as pool:
        model.gate.clear()
        model.batches.clear()
        first = pool.submit(ask, server.url, ["first"])
        wait_until(lambda: model.batches)
        others = [pool.submit(ask, server.url, ["other"]) for _ in range(3)]
        queued(server, 4)
        model.gate.set()
        first.result()
        ask(server.url, ["first again"])
        assert all(one.result() for one in others)
    assert model.batches == [1, 4]


def test_a_bad_message_fails_alone(server):
    key = Key.generate()
    envelopes = [
        encrypt(TEXTS[0], Key.generate(), pad=True),
        encrypt(TEXTS[1], key, pad=False),
        encrypt(TEXTS[2], key, pad=True),
    ]
    sent = Request(key, envelopes).seal(KEY.public)
    records = Reply.open(post(server.url, sent).body, key, sent).records
    assert [unpack(record).text for record in records] == [None, None, TEXTS[2]]
    assert len(set(map(len, records))) == 1


def test_a_request_that_breaks_the_model_spares_its_batch(reconstructor, caplog):
    class Fragile(Watched):
        def records(self, envelopes, keys, **settings):
            records = super().records(envelopes, keys, **settings)
            if any(len(one.variants[0].ciphertext) > 64 for one in envelopes):
                raise ValueError("a value made of the text")
            return records

    model = Fragile(reconstructor)
    with serving(model) as server, ThreadPoolExecutor(3) as pool:
        model.gate.clear()
        model.batches.clear()
        pool.submit(ask, server.url, ["first"])
        wait_until(lambda: model.batches)
        good = pool.submit(ask, server.url, TEXTS[:1])
        bad = pool.submit(post, server.url, sealed(["x" * 100]))
        queued(server, 4)
        model.gate.set()
        assert good.result()[0].text == TEXTS[0]
        assert (bad.result().status, bad.result().error) == (500, "failed")
    assert model.batches == [1, 2, 1, 1]
    assert "ValueError at" in caplog.text and "made of" not in caplog.text


def test_a_request_past_a_limit_is_refused(server):
    for body, status, name in [
        (b"", 400, "malformed"),
        (sealed([""] * 257), 413, "too_many_messages"),
        (sealed(["a"], top_k=21), 422, "unsupported"),
        (sealed(["a"], top_k=0), 400, "malformed"),
        (bytes(Limits.max_body + 1), 413, "too_large"),
        (iter([bytes(Limits.max_body), b"chunked"]), 413, "too_large"),
    ]:
        response = post(server.url, body)
        assert (response.status, response.error) == (status, name)
        assert "retry-after" not in response.headers


def test_a_large_body_is_refused_before_it_is_sent(server):
    with connect(server.url) as connection:
        assert response_of(start_upload(connection, 10**12)).status == 413


def test_a_full_queue_refuses_at_once_and_a_drain_finishes_it(reconstructor):
    model = Watched(reconstructor)
    with serving(model, max_queue=4) as server, ThreadPoolExecutor(2) as pool:
        model.gate.clear()
        admitted = [pool.submit(ask, server.url, TEXTS[n : n + 2]) for n in (0, 2)]
        queued(server, 4)
        refused = post(server.url, sealed(["a", "b"]))
        assert (refused.status, refused.error) == (503, "queue_full")
        assert refused.headers["retry-after"] == "1"
        server.drain()
        with pytest.raises(StealthError, match=r"starting or stopping|No answer"):
            ask(server.url, ["late"], timeout=1)
        model.gate.set()
        assert [result.text for future in admitted for result in future.result()] == TEXTS[:4]


def test_memory_stays_flat_under_a_flood_of_refused_requests(reconstructor):
    model, large = Watched(reconstructor), sealed(["x" * 60_000] * 2)
    with serving(model, max_queue=1) as server, ThreadPoolExecutor(1) as pool:
        model.gate.clear()
        pool.submit(ask, server.url, ["first"])
        queued(server, 1)
        tracemalloc.start()
        try:
            statuses = {post(server.url, body).status for body in [large, large * 2] * 50}
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            model.gate.set()
    assert statuses == {503, 413}
    assert peak < 20 * len(large)  # of the 150 times as much that was sent


def test_a_rate_is_kept_over_time_and_counts_long_messages_as_more():
    now = 0.0
    admission, taken = Admission(Limits(rate=100), 10, lambda: now), 0
    for step in range(1000):
        now = step / 100
        try:
            with admission.admitted("greedy", 10):
                taken += 10
        except Refusal as refusal:
            assert (refusal.status, refusal.retry_after) == (429, 1)
    assert taken == 1100  # ten seconds' worth, and a burst of one more
    assert [*map(load_of, Request.of(["x" * n for n in (0, 64, 65, 1000)]).envelopes)] == [
        1,
        1,
        2,
        16,
    ]

    with admission.admitted("other", 5000):  # larger than the queue, so it passes alone
        pass
    with pytest.raises(Refusal) as refused, admission.admitted("other", 1):
        pass
    now += refused.value.retry_after
    with admission.admitted("other", 1):
        assert (refused.value.retry_after, admission.queued) == (50, 1)


def test_each_sender_has_its_own_token_and_rate(reconstructor, tmp_path):
    tokens = TokenFolder(tmp_path / "tokens")
    tokens.add("a", tmp_path / "a")
    with serving(reconstructor, tokens=tokens.folder, rate=1) as server:
        tokens.add("b", tmp_path / "b")
        a, b = read_token(tmp_path / "a"), read_token(tmp_path / "b")
        assert a[-48:] not in (tokens.folder / "a.json").read_text()
        for wrong in ("", a[:-48] + b[-48:], a[:-48] + "0" * 48, a.replace(".a.", ".../a."), "é"):
            refused = post(server.url, sealed(["x"], token=wrong))
            assert (refused.status, refused.headers["www-authenticate"]) == (401, CHALLENGE)
        assert post(server.url, sealed(["x" * 4000], token=a)).status == 200
        refused = post(server.url, sealed(["x"], token=a))
        assert (refused.status, refused.error) == (429, "rate_limited")
        assert 30 < int(refused.headers["retry-after"]) <= 64
        assert ask(server.url, TEXTS[:1], token=b)[0].status == "match"
        tokens.revoke("b")
        with pytest.raises(StealthError, match="revoked"):
            ask(server.url, ["x"], token=b)
        (tokens.folder / "a.json").write_text("damaged")
        assert post(server.url, sealed([], token=a)).status == 401


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_an_address_beyond_loopback_needs_tokens(host):
    with pytest.raises(UsageError, match="need tokens"):
        listening_address(host, 8700, has_tokens=False)
    assert listening_address(host, 8700, has_tokens=True)[1] == (host, 8700)


def test_only_loopback_is_taken_without_tokens(monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)  # so that a fault here binds nothing
    for host in ("0.0.0.0", "", "0", "clinic.example"):
        with pytest.raises(UsageError):
            Server([KEY], host=host)
    assert listening_address("localhost", 1, has_tokens=False)[1] == ("127.0.0.1", 1)
    assert listening_address("::1", 1, has_tokens=False)[0] == socket.AF_INET6


def test_several_keys_serve_at_once_and_another_is_refused(reconstructor):
    new = ServerKey.generate()
    with serving(reconstructor, [new, KEY]) as server:
        assert ask(server.url, TEXTS[:1], key=new) == ask(server.url, TEXTS[:1], key=KEY)
        with pytest.raises(StealthError, match="does not hold the pinned key"):
            ask(server.url, TEXTS[:1], key=ServerKey.generate())
        info = json.loads(get(server.url, "/v1/info").body)
    assert info["key_fingerprints"] == [new.public.fingerprint, KEY.public.fingerprint]
    assert info["index_fingerprint"] == reconstructor.index.fingerprint
    assert info["model_fingerprint"] == reconstructor.fingerprint


def test_a_server_is_alive_before_it_is_ready_and_takes_only_the_hidden_path(reconstructor):
    exposed = Reconstructor(reconstructor.index, reconstructor.encoder, lookup="table")
    with Server([KEY], port=0) as server:
        with pytest.raises(StealthError, match="only the hidden path") as refusal:
            server.load(exposed)
        assert exposed.exposure in str(refusal.value)
        assert get(server.url, "/healthz").status == 200
        for early in (get(server.url, "/readyz"), post(server.url, sealed(["a"]))):
            assert (early.status, early.headers["retry-after"]) == (503, "2")
        assert metrics(server.url)["stealth_ready"] == 0
        server.load(reconstructor)
        assert get(server.url, "/readyz").status == 200
        assert metrics(server.url)["stealth_ready"] == 1


def test_a_server_is_not_ready_while_it_would_refuse_a_new_sender(reconstructor, tmp_path):
    model = Watched(reconstructor)
    with serving(model, max_queue=1) as server, ThreadPoolExecutor(1) as pool:
        model.gate.clear()
        first = pool.submit(ask, server.url, ["first"])
        queued(server, 1)
        assert get(server.url, "/readyz").error == post(server.url, sealed(["a"])).error
        assert metrics(server.url)["stealth_ready"] == 0
        model.gate.set()
        assert first.result() and get(server.url, "/readyz").status == 200
    (tokens := tmp_path / "tokens").mkdir()
    with serving(reconstructor, tokens=tokens) as server:
        tokens.rmdir()
        assert get(server.url, "/readyz").error == "not_ready"


@pytest.mark.parametrize(
    "headers",
    [
        {"Forwarded": "for=192.0.2.1"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Forwarded-Proto": "https"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 proxy"},
        {"CF-Connecting-IP": "192.0.2.1"},
        {"Host": "coding.example:{port}"},
        {"Host": "192.0.2.1:{port}"},
        {"Host": "127.0.0.1"},
        {"Host": "localhost:1"},
        {"Host": "[:"},
    ],
    ids=str,
)
def test_a_server_without_tokens_refuses_what_a_proxy_forwards(server, headers):
    port = server.url.rpartition(":")[2]
    headers = {name: value.format(port=port) for name, value in headers.items()}
    refused = post(server.url, sealed(["a"]), headers)
    assert (refused.status, refused.error) == (403, "forwarded")
    assert post(server.url, sealed(["a"]), {"Host": f"localhost:{port}"}).status == 200


def test_http_1_0_counts_as_forwarded_as_a_bare_nginx_sends_it(server):
    with connect(server.url) as connection:
        connection._http_vsn_str = "HTTP/1.0"
        connection.request("POST", PATH, sealed(["a"]))
        assert response_of(connection).error == "forwarded"


def test_openapi_has_every_path_and_refusal(server):
    paths = json.loads(get(server.url, "/openapi.json").body)["paths"]
    answers = paths.pop(PATH)["post"]["responses"]
    assert paths.keys() == {"/v1/info", "/healthz", "/readyz", "/metrics", "/openapi.json"}
    for path, methods in paths.items():
        [media_type] = methods["get"]["responses"]["200"]["content"]
        assert get(server.url, path).headers["content-type"].startswith(media_type)
    for name, (status, _) in REFUSALS.items():
        schema = answers[str(status)]["content"]["application/json"]["schema"]
        assert name in schema["properties"]["error"]["enum"]
    assert answers["401"]["headers"]["WWW-Authenticate"]["schema"]["const"] == CHALLENGE


def test_tls_is_verified(reconstructor, tls):
    with serving(reconstructor, **tls) as server:
        assert ask(server.url, TEXTS[:1], ca_file=tls["tls_cert"])[0].text == TEXTS[0]
        with pytest.raises(StealthError, match="not trusted"):
            Client(server.url, KEY.public).describe()
    with pytest.raises(StealthError, match="matching PEM"):
        Server([KEY], port=0, tls_cert=tls["tls_cert"])
