"""The server's side of HTTP. It handles sealed bytes, and never a text or an answer."""

import asyncio
import inspect
import time
from collections.abc import Sequence
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from stealth_model.crypto.server_keys import ServerKey
from stealth_model.service import openapi, protocol
from stealth_model.service.admission import Admission
from stealth_model.service.audit import ANSWERED, DROPPED, Entry
from stealth_model.service.batching import Batcher
from stealth_model.service.forwarding import Network, is_forwarded, origin
from stealth_model.service.metrics import Metrics
from stealth_model.service.protocol import Description, Limits, Reply, Request
from stealth_model.service.refusals import CHALLENGE, OpenedRefusal, Refusal
from stealth_model.service.scheduling import Job
from stealth_model.service.tokens import TokenFolder

UPLOAD_SECONDS = 30.0


class Endpoints:
    def __init__(
        self,
        keys: Sequence[ServerKey],
        tokens: TokenFolder | None,
        limits: Limits,
        proxies: Sequence[Network],
        most_requests: int,
    ) -> None:
        self.description: Description | None = None
        """None until the model is loaded."""
        self._keys, self._tokens, self._limits, self._proxies = keys, tokens, limits, proxies
        self._admission, self.metrics = Admission(limits, most_requests), Metrics()
        self.metrics.ready.set_function(lambda: self._obstacle() is None)
        self.metrics.queued.set_function(lambda: self._admission.queued)
        self.batcher = Batcher(self.metrics)
        self._pages = {
            "/v1/info": self._info,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/metrics": self._prometheus,
            "/openapi.json": self._openapi,
        }
        routes = [Route(path, page) for path, page in self._pages.items()]
        self.app = Starlette(
            routes=[Route(protocol.PATH, self._answers, methods=["POST"]), *routes],
            exception_handlers={Refusal: _refused},
        )

    async def _answers(self, http: HttpRequest) -> Response:
        started, entry = time.perf_counter(), origin(http, self._proxies)
        try:
            response = Response(await self._reply(http, entry), media_type=protocol.MEDIA_TYPE)
            entry.outcome = ANSWERED
        except Refusal as refusal:
            response = await _refused(http, refusal)
            if refusal.name != "unauthorized":  # for that one, `_identify` has said why
                entry.outcome = refusal.name
        except (ClientDisconnect, asyncio.CancelledError):  # its sender left, or a drain ran out
            response, entry.outcome = await _refused(http, Refusal("not_ready", 2)), DROPPED
        finally:
            seconds = time.perf_counter() - started
            self.metrics.requests.labels(entry.outcome).inc()
            if entry.outcome == ANSWERED:
                self.metrics.request_seconds.observe(seconds)
            entry.ms = round(1000 * seconds)
            entry.write()
        return response

    async def _reply(self, http: HttpRequest, entry: Entry) -> bytes:
        if self._tokens is None and is_forwarded(http):
            raise Refusal("forwarded")
        before_drain = self.description
        request, head = self._open(await self._receive(http), entry)
        description = before_drain or self._ready()
        if request.top_k > self._limits.max_top_k or request.asked not in description.offers:
            raise Refusal("unsupported")
        records = []
        if request.envelopes:
            job = Job(entry.sender or http.scope["client"], request)
            with self._admission.admitted(job.sender, job.load):
                records = await _unless_gone(http, self.batcher.submit(job))
        return Reply(description, records).seal(request.key, head)

    async def _receive(self, http: HttpRequest) -> bytes:
        if int(http.headers.get("content-length", 0)) > self._limits.max_body:
            raise Refusal("too_large")
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in http.stream():
                    body += chunk
                    if len(body) > self._limits.max_body:  # a chunked body declares no length
                        raise Refusal("too_large")
        except TimeoutError:
            raise Refusal("too_slow") from None
        return bytes(body)

    def _open(self, body: bytes, entry: Entry) -> tuple[Request, bytes]:
        """The request, and the head to which its reply is bound. The rest of the body is let go."""
        try:
            request = Request.open(body, self._keys, self._limits.max_messages)
        except OpenedRefusal as refusal:
            self._identify(refusal.token, refusal.messages, entry)
            raise
        self._identify(request.token, len(request.envelopes), entry)
        return request, body[: protocol.HEAD_BYTES]

    def _identify(self, token: str, messages: int, entry: Entry) -> None:
        entry.messages = messages
        if self._tokens is None:
            return
        name, standing = self._tokens.check(token)
        if standing == "unknown":
            entry.unverified_sender = name
        else:
            entry.sender = name
        if standing != "valid":
            entry.outcome = "unauthorized" if standing == "unknown" else standing
            raise Refusal("unauthorized")

    def _ready(self) -> Description:
        if self.description is None:
            raise Refusal("not_ready", 2)
        return self.description

    def _obstacle(self) -> Refusal | None:
        if self.description is None or (self._tokens and not self._tokens.folder.is_dir()):
            return Refusal("not_ready", 2)
        return None if self._admission.is_open else Refusal("queue_full", 1)

    async def _info(self, _: HttpRequest) -> Response:
        """The fingerprints of the public keys, the model and the index, and the limits."""
        keys = [key.public.fingerprint for key in self._keys]
        own = {"protocol": protocol.VERSION, "key_fingerprints": keys}
        return JSONResponse(own | self._ready().to_dict())

    async def _health(self, _: HttpRequest) -> Response:
        """The process is alive."""
        return JSONResponse({"status": "alive"})

    async def _readiness(self, _: HttpRequest) -> Response:
        """The model is loaded, and a new sender's short message would be taken."""
        if refusal := self._obstacle():
            raise refusal
        return JSONResponse({"status": "ready"})

    async def _prometheus(self, _: HttpRequest) -> Response:
        """Counts, sizes and times, for Prometheus."""
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _openapi(self, _: HttpRequest) -> Response:
        """This interface, in OpenAPI."""
        summaries = {path: inspect.getdoc(page) or "" for path, page in self._pages.items()}
        return JSONResponse(openapi.document(summaries))


async def _unless_gone(http: HttpRequest, answer: asyncio.Future[list[bytes]]) -> list[bytes]:
    """Once a body has been read, the only thing left to receive is the end of its connection."""
    gone = asyncio.ensure_future(http.receive())
    gone.add_done_callback(lambda _: answer.cancel())
    try:
        return await answer
    finally:
        gone.cancel()


async def _refused(_: HttpRequest, refusal: Any) -> Response:
    headers = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
    if refusal.name == "unauthorized":
        headers["WWW-Authenticate"] = CHALLENGE
    elif refusal.name == "too_slow":
        headers["Connection"] = "close"
    return JSONResponse({"error": refusal.name, "message": str(refusal)}, refusal.status, headers)
