"""Senders share the queue and the passes, and one that has gone costs nothing more."""

import random
from collections import Counter
from contextlib import ExitStack, suppress
from functools import cache

import pytest

from stealth_model.service.admission import Admission
from stealth_model.service.protocol import Limits, Request
from stealth_model.service.refusals import Refusal
from stealth_model.service.scheduling import FULL_PASS, Job, Schedule, load_of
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
    token_of,
    wait_until,
)

NOTE = "x" * 65_536


@cache
def envelope(load):
    return Request.of(["x" * 64 * load]).envelopes[0]


def job(sender, loads, top_k=5):
    return Job(sender, Request(None, list(map(envelope, loads)), top_k))


def passes(backlog, count):
    """Each pass as its senders' loads, when each sender replaces a job as soon as it is taken."""
    schedule, made = Schedule(), []
    for one in backlog:
        schedule.add(one)
    for _ in range(count):
        made.append(loads := Counter())
        for part in schedule.next_pass():
            loads[part.job.sender] += sum(map(load_of, part.envelopes))
            if not part.job.waiting:
                schedule.add(Job(part.job.sender, part.job.request))
    return made


@pytest.mark.parametrize("heavy", [["a"] * 5, [*"abcde"], [None] * 5], ids=["one", "five", "bare"])
def test_a_short_message_gets_in_and_waits_for_one_long_pass(reconstructor, tmp_path, heavy):
    folder = tmp_path / "tokens" if heavy[0] else None
    tokens = {name: token_of(folder, name) if folder else "" for name in {*heavy, "light"}}
    model = Stepped(reconstructor)
    with serving(model, tokens=folder, rate=Limits.rate) as server, ExitStack() as stack:

        def send(texts, sender, **settings):
            body = sealed(texts, token=tokens[sender], **settings)
            return start_post(stack.enter_context(connect(server.url)), body)

        stack.enter_context(model.hold())
        for number, sender in enumerate(heavy[:4], 1):
            send([NOTE], sender)
            queued(server, 1024 * number)
        fifth = send([NOTE], heavy[4])
        if heavy[4] == "e":  # it has a token, and nothing in the queue
            queued(server, 5120)
        else:
            assert response_of(fifth).error == "queue_full"
        before = metrics(server.url)["stealth_queued"]
        assert get(server.url, "/readyz").status == 200
        light = send(["fever"], "light", top_k=1)
        queued(server, before + 1)
        model.step()
        model.step()
        assert response_of(light).status == 200
        assert model.batches == [[65_536], [64], [65_536]]


@pytest.mark.parametrize("seed", range(10))
def test_under_any_load_passes_are_bounded_and_nobody_waits_long(seed):
    draw, schedule, heavy = random.Random(seed), Schedule(), "abcde"[: 1 + seed % 5]
    loads = {sender: draw.choice([1, 2, 64, 256, 1024]) for sender in heavy}
    served, short, asked_at = dict.fromkeys(heavy, 0), None, 0

    def heavy_job(sender):
        return job(sender, [loads[sender]] * draw.randint(1, 3), draw.randint(1, 2))

    for sender in heavy:
        for _ in range(2 + 2 * FULL_PASS // loads[sender]):
            schedule.add(heavy_job(sender))
    for number in range(100):
        parts = schedule.next_pass()
        taken = [load_of(one) for part in parts for one in part.envelopes]
        assert sum(taken) <= FULL_PASS or len(taken) == 1
        assert len({part.job.settings for part in parts}) == 1
        for part in parts:
            if part.job is short:
                short = None
            else:
                served[part.job.sender] = number
                if not part.job.waiting:
                    schedule.add(heavy_job(part.job.sender))
        assert not short or number - asked_at < 2  # the running pass, one more, and its own
        assert number - min(served.values()) <= len(heavy) * (1024 // FULL_PASS + 1)
        if not short and draw.random() < 0.5:
            schedule.add(short := job("light", [draw.choice([1, 4])], draw.randint(1, 3)))
            asked_at = number


def test_many_connections_earn_a_sender_nothing():
    backlog = [job("many", [1024]) for _ in range(4)] + [job("b", [1024]), job("c", [1024])]
    assert sum(passes(backlog, 12), Counter()) == {"many": 4096, "b": 4096, "c": 4096}
    backlog = [job("many", [64]) for _ in range(50)] + [job("b", [64] * 4)]
    assert sum(passes(backlog, 12), Counter()) == {"many": 768, "b": 768}


def test_long_notes_and_ordinary_ones_get_about_the_same_share():
    backlog = [job("long", [1024]), job("ordinary", [64] * 4)]
    assert sum(passes(backlog, 20), Counter()) == {"long": 2048, "ordinary": 2304}


def test_light_senders_share_one_pass_and_cannot_starve_a_heavy_one():
    made = passes([job("heavy", [1024]), *(job(f"light {n}", [1]) for n in range(16))], 9)
    assert [len(one) for one in made] == [16] * 8 + [1] and made[-1] == {"heavy": 1024}


def test_a_sender_s_short_message_overtakes_its_own_long_ones():
    assert passes([job("a", [1024] * 2), job("a", [1])], 1) == [{"a": 1}]


def test_a_request_of_several_passes_gets_its_answers_in_order(reconstructor):
    model, texts = Watched(reconstructor), [text.ljust(600) for text in TEXTS]
    with serving(model) as server:
        model.batches.clear()
        assert [result.text for result in ask(server.url, texts)] == TEXTS
    assert model.batches == [8, 8]


def fill(admission, stack, senders, load):
    """How many of their requests are taken."""
    taken = 0
    for sender in senders:
        with suppress(Refusal):
            stack.enter_context(admission.admitted(sender, load))
            taken += 1
    return taken


def test_a_full_queue_takes_each_sender_s_share_and_no_more():
    admission = Admission(Limits(rate=10**9), 1000)
    with ExitStack() as stack:
        assert [fill(admission, stack, name * 99, 128) for name in "abcd"] == [32, 16, 10, 8]
    with ExitStack() as stack:
        assert fill(admission, stack, [("::1", port) for port in range(99)], 128) == 32
        assert admission.is_open
    assert admission.queued == 0


def test_a_flood_of_small_requests_leaves_connections_for_others():
    admission = Admission(Limits(rate=10**9), 100)
    with ExitStack() as stack:
        assert [fill(admission, stack, name * 200, 1) for name in "abc"] == [50, 25, 13]
        assert admission.is_open
        assert fill(admission, stack, [("::1", port) for port in range(99)], 1) == 12
        assert not admission.is_open


def test_without_tokens_long_requests_do_not_use_up_the_rate_of_short_ones():
    admission = Admission(Limits(max_queue=10**6), 100, clock=lambda: 0)
    with ExitStack() as stack:
        assert fill(admission, stack, [("::1", port) for port in range(9)], 1024) == 5
        assert fill(admission, stack, [("::1", 9)], 1) == 1


@pytest.mark.parametrize("pipelined", [b"", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"], ids=len)
def test_the_work_of_a_sender_that_has_gone_is_dropped(reconstructor, trail, pipelined):
    model = Stepped(reconstructor)
    with serving(model) as server:
        with model.hold(), connect(server.url) as begun, connect(server.url) as waiting:
            start_post(begun, sealed(["x" * 30_000] * 4))
            queued(server, 2048)
            model.step()
            start_post(waiting, sealed([NOTE] * 2))
            queued(server, 4096)
            for connection in begun, waiting:
                connection.send(pipelined)
                connection.close()
            queued(server, 0)
            wait_until(lambda: metrics(server.url)["stealth_requests_total dropped"] == 2)
        assert post(server.url, sealed(["fever"])).status == 200
    assert model.batches == [[32_768], [32_768], [64]]
    assert sorted(trail("outcome", "messages")) == [("answered", 1), ("dropped", 2), ("dropped", 4)]
