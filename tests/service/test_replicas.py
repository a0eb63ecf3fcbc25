"""Real processes: two of `stealth serve` behind the shipped nginx configuration, and `send`."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from stealth_model.errors import StealthError
from stealth_model.service.server import Server
from stealth_model.service.tokens import TokenFolder, read_token
from tests.privacy import test_no_residue as residue
from tests.service.serving import (
    KEY,
    TEXTS,
    Stepped,
    ask,
    connect,
    get,
    post,
    queued,
    response_of,
    sealed,
    serving,
    start_post,
    start_upload,
    token_of,
    wait_until,
)

ROOT = Path(__file__).parents[2]
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@contextmanager
def running(log, *command):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    options = {"stdin": subprocess.PIPE, "env": environment, "start_new_session": True}
    with log.open("w") as file, subprocess.Popen(command, stderr=file, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def stealth(log, line):
    return running(log, sys.executable, "-m", "stealth_model", *line.split())


@pytest.fixture(scope="module")
def site(tmp_path_factory, index_folder, key_file):
    """The tests share these replicas. The first is killed, and the last test stops the second."""
    folder = tmp_path_factory.mktemp("replicas")
    TokenFolder(folder / "tokens").add("clinic", folder / "token")
    line = f"serve --index {index_folder} --key {key_file} --tokens {folder}/tokens --port 0"
    line += " --device cpu --max-messages 8"
    with ExitStack() as stack:
        logs = [folder / "first.log", folder / "second.log"]
        processes = [
            stack.enter_context(stealth(log, f"{line} --audit-log {log}.jsonl")) for log in logs
        ]
        replicas = []
        for process, log in zip(processes, logs, strict=True):
            wait_until(lambda p=process, log=log: p.poll() or "Ready on" in log.read_text())
            found = re.search(r"Ready on (\S+),", log.read_text())
            assert found, log.read_text()
            audit = Path(f"{log}.jsonl")
            replicas.append(SimpleNamespace(process=process, log=log, audit=audit, url=found[1]))
        yield SimpleNamespace(folder=folder, replicas=replicas, token=read_token(folder / "token"))


@pytest.fixture
def nginx(site, tmp_path):
    with nginx_before([replica.url for replica in site.replicas], tmp_path) as url:
        yield url


@contextmanager
def nginx_before(replicas, tmp_path):
    """The shipped file, with only its ports changed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    config = (ROOT / "deploy" / "nginx.conf").read_text()
    for port, to in zip((8700, 8701, 8702), (url, *replicas), strict=True):
        config = config.replace(f"127.0.0.1:{port}", to.removeprefix("http://"))
    (tmp_path / "nginx.conf").write_text(config)

    def is_alive():
        assert process.poll() is None, (tmp_path / "nginx.log").read_text()
        with suppress(ConnectionError):
            return get(url, "/healthz").status == 200

    with running(tmp_path / "nginx.log", NGINX, "-p", tmp_path, "-c", "nginx.conf") as process:
        wait_until(is_alive)
        yield url


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_behind_nginx_a_server_without_tokens_admits_nobody(server, tmp_path):
    with (
        nginx_before([server.url] * 2, tmp_path) as url,
        pytest.raises(StealthError, match="not through a proxy"),
    ):
        ask(url, TEXTS[:1])


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_behind_nginx_the_work_of_a_sender_that_has_gone_is_dropped(reconstructor, trail, tmp_path):
    model, token = Stepped(reconstructor), token_of(tmp_path / "tokens", "clinic")
    with (
        serving(model, tokens=tmp_path / "tokens", proxies=["127.0.0.1"]) as server,
        nginx_before([server.url] * 2, tmp_path) as url,
    ):
        with model.hold(), connect(url) as connection:
            connection.source_address = ("127.0.0.2", 0)
            body = sealed(["x" * 60_000] * 2, token=token)
            connection.request("POST", "/v1/answers", body, {"X-Forwarded-For": "192.0.2.1"})
            queued(server, 2048)
            connection.close()
            queued(server, 0)
        assert post(url, sealed(["a"], token=token)).status == 200
    assert model.batches == [[65_536], [64]]
    first = trail("sender", "outcome", "address", "proxy", "unverified_address")[0]
    assert first == ("clinic", "dropped", "127.0.0.2", "127.0.0.1", None)


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_nginx_asks_for_a_wait_while_one_replica_is_down_and_the_other_starts(tmp_path):
    body = sealed([], token=token_of(tokens := tmp_path / "tokens", "clinic"))
    with socket.socket() as down, Server([KEY], port=0, tokens=tokens) as starting:
        down.bind(("127.0.0.1", 0))
        with nginx_before([f"127.0.0.1:{down.getsockname()[1]}", starting.url], tmp_path) as url:
            replies = [post(url, body) for _ in range(6)]
            assert post(url, bytes(300_000)).status == 413
    told = {(one.status, one.error, one.headers["retry-after"]) for one in replies}
    assert told == {(503, "not_ready", "2")}


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_stalled_bodies_from_one_address_do_not_fill_nginx(reconstructor, tmp_path):
    body = sealed(["a"], token=token_of(tmp_path / "tokens", "clinic"))
    with ExitStack() as stack:
        server = stack.enter_context(serving(reconstructor, tokens=tmp_path / "tokens"))
        url = stack.enter_context(nginx_before([server.url] * 2, tmp_path))

        def from_elsewhere():
            connection = stack.enter_context(connect(url))
            connection.source_address = ("127.0.0.2", 0)
            return connection

        for _ in range(256):
            start_upload(from_elsewhere(), 100)
        assert get(url, "/healthz").status == post(url, body).status == 200
        refused = response_of(start_post(from_elsewhere(), body))
    assert (refused.error, refused.headers["retry-after"]) == ("rate_limited", "1")


def answered(replica):
    lines = [json.loads(line) for line in replica.audit.read_text().splitlines()]
    told = [(line["outcome"], line["sender"], line["messages"]) for line in lines]
    return told.count(("answered", "clinic", 8))


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_nothing_is_lost_when_a_replica_and_the_sender_are_killed(site, nginx, key_file, tmp_path):
    texts, (first, second) = TEXTS * 25, site.replicas
    lines = ["id,text\n", *(f"{number},{text}\n" for number, text in enumerate(texts))]
    out, log = tmp_path / "coded.csv", tmp_path / "send.log"
    line = f"send - --to {nginx} --server-key {key_file}.pub --out {out}"
    line += f" --token-file {site.folder}/token --retries 0"
    port = int(first.url.rpartition(":")[2])
    unread_by_first = re.compile(rf": 0100007F:{port:04X} \S+ 01 \w+:(?!0{{8}})")

    def feed(some):  # through a pipe, so that the job cannot run ahead of the test
        sender.stdin.write("".join(some).encode())
        sender.stdin.flush()

    def replies_kept():
        return len(list(tmp_path.glob("coded.csv.unfinished/*.chunk")))

    def running_until(condition):
        wait_until(lambda: sender.poll() is not None or condition())
        assert sender.poll() is None, log.read_text()

    with stealth(log, line) as sender:
        feed(lines[:150])
        running_until(lambda: replies_kept() == 18)  # all its full requests, so it is idle
        assert answered(first) and answered(second)
        first.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, first.process.pid, os.WSTOPPED)  # until then, it may still read
        feed(lines[150:300])
        running_until(lambda: unread_by_first.search(Path("/proc/net/tcp").read_text()))
        first.process.kill()
        running_until(lambda: replies_kept() > 30)
        sender.kill()
    assert not out.exists()
    assert "Trying again" not in log.read_text()  # nginx passed the request on
    with stealth(log, line) as sender:
        sender.communicate("".join(lines).encode())
    assert sender.returncode == 0, log.read_text()
    assert "from an earlier run" in log.read_text()
    with out.open(encoding="utf-8-sig") as file:
        coded = [(int(row["id"]), row["answer_text"]) for row in csv.DictReader(file)]
    assert coded == list(enumerate(texts))
    assert answered(first) + answered(second) <= len(texts) // 8 + 2  # each kill wastes one at most
    assert get(nginx, "/metrics").status == 404


def test_core_dumps_are_off(site):
    limits = Path(f"/proc/{site.replicas[1].process.pid}/limits").read_text()
    assert re.search(r"Max core file size +0 +0 ", limits)
    code = """import ctypes; from stealth_model.service.server import forbid_core_dumps
dumpable = lambda: ctypes.CDLL(None).prctl(3)
print(dumpable(), forbid_core_dumps() or dumpable())"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"1 0\n"


def test_the_server_s_memory_and_log_hold_no_text(site):
    replica = site.replicas[1]
    assert len(ask(replica.url, residue.TEXTS, token=site.token)) == len(residue.TEXTS)
    logged = replica.log.read_bytes() + replica.audit.read_bytes()
    assert not residue.has_fragment(logged) and site.token[-48:].encode() not in logged
    assert replica.audit.stat().st_mode & 0o777 == 0o600
    replica.process.send_signal(signal.SIGSTOP)
    try:
        assert not any(map(residue.has_fragment, residue.writable_memory(replica.process.pid)))
    except PermissionError:
        pytest.skip("the server has closed its memory to this user")
    finally:
        replica.process.send_signal(signal.SIGCONT)


def test_sigterm_lets_a_request_finish(site):
    replica, body = site.replicas[1], sealed(TEXTS[:8], token=site.token)

    def is_closed():
        with suppress(ConnectionError):
            return not get(replica.url, "/healthz")
        return True

    with connect(replica.url) as connection:
        start_upload(connection, len(body))
        get(replica.url, "/healthz")  # by now, the server has begun on the upload
        replica.process.terminate()
        wait_until(is_closed)
        connection.send(body)
        assert response_of(connection).status == 200
    assert replica.process.wait(60) == 0
