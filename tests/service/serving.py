"""Servers and proxies in this process, on loopback."""

import json
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client.parser import text_string_to_metric_families

from stealth_model.data import Record
from stealth_model.service import Client, ServerKey
from stealth_model.service.protocol import PATH, Limits, Request
from stealth_model.service.server import Server
from stealth_model.service.tokens import TokenFolder, read_token

KEY = ServerKey.generate()
TEXTS = [
    f"{course} {side} {organ} failure"
    for course in ("acute", "chronic")
    for side in ("left", "right")
    for organ in ("heart", "lung", "kidney", "liver")
]
CORPUS = [Record(f"e{n}", text, {"code": f"C{n}"}) for n, text in enumerate(TEXTS)]


@contextmanager
def serving(
    reconstructor, keys=(KEY,), *, tokens=None, proxies=(), tls_cert=None, tls_key=None, **limits
):
    limits = Limits(**{"rate": 10**6} | limits)
    tls = {"tls_cert": tls_cert, "tls_key": tls_key}
    with Server(keys, port=0, tokens=tokens, proxies=proxies, limits=limits, **tls) as server:
        server.load(reconstructor)
        (model := threading.Thread(target=server.run)).start()
        try:
            yield server
        finally:
            server.drain()
            model.join()


class Watched:
    """A reconstructor that notes the size of each batch, and waits while its `gate` is closed."""

    def __init__(self, reconstructor, **changes):
        self._reconstructor, self.batches, self.gate = reconstructor, [], threading.Event()
        self.gate.set()
        vars(self).update(changes)

    def __getattr__(self, name):
        return getattr(self._reconstructor, name)

    def records(self, envelopes, keys, **settings):
        self.batches.append(len(envelopes))
        assert self.gate.wait(60)
        return self._reconstructor.records(envelopes, keys, **settings)


class Stepped(Watched):
    """It makes empty records, and once `hold` is called, only as many passes as `step` allows."""

    def __init__(self, reconstructor):
        super().__init__(reconstructor)
        self._steps = None

    def records(self, envelopes, keys, **_):
        self.batches.append([len(one.variants[0].ciphertext) for one in envelopes])
        assert self._steps is None or self._steps.acquire(timeout=60)
        return [b""] * len(envelopes)

    @contextmanager
    def hold(self):
        self.batches, self._steps = [], threading.Semaphore(0)
        try:
            yield
        finally:
            self._steps.release(1000)

    def step(self):
        """End the running pass, and wait until the next has begun."""
        begun = len(self.batches)
        self._steps.release()
        wait_until(lambda: len(self.batches) > begun)


def token_of(folder, sender, expires=None):
    out = folder.parent / f"{sender}.token"
    out.unlink(missing_ok=True)
    TokenFolder(folder).add(sender, out, expires)
    return read_token(out)


def ask(url, texts, *, key=KEY, top_k=5, findings=False, **options):
    with Client(url, key.public, **{"retries": 0} | options) as client:
        return list(client.send(texts, top_k=top_k, findings=findings))


def sealed(texts, **settings):
    return Request.of(texts, **settings).seal(KEY.public)


@dataclass
class Response:
    status: int
    body: bytes
    headers: dict

    @property
    def error(self):
        return json.loads(self.body)["error"]


def connect(url):
    return closing(HTTPConnection(url.removeprefix("http://"), timeout=60))


def start_upload(connection, size):
    connection.putrequest("POST", PATH)
    connection.putheader("Content-Length", size)
    connection.endheaders()
    return connection


def start_post(connection, body):
    connection.request("POST", PATH, body)
    return connection


def response_of(connection):
    got = connection.getresponse()
    return Response(got.status, got.read(), {k.lower(): v for k, v in got.getheaders()})


def get(url, path):
    with connect(url) as connection:
        connection.request("GET", path)
        return response_of(connection)


def post(url, body, headers=()):
    with connect(url) as connection:
        connection.request("POST", PATH, body, dict(headers))
        return response_of(connection)


def metrics(url):
    families = text_string_to_metric_families(get(url, "/metrics").body.decode())
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([one.name, *one.labels.values()]): one.value for one in samples}


def queued(server, load):
    wait_until(lambda: metrics(server.url)["stealth_queued"] == load)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def proxy(handle):
    """Yield a URL at which `handle(body)` gives the `Response`, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if response := handle(self.rfile.read(int(self.headers["Content-Length"]))):
                self.send_response_only(response.status)
                headers = {"content-length": len(response.body)} | response.headers
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.body)
            self.close_connection = True

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{http.server_port}"
        finally:
            http.shutdown()
