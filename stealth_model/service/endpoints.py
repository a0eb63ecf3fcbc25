"""The server's side of HTTP. It handles sealed bytes, and never a text or an answer."""

import asyncio
import inspect
import logging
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
from stealth_model.service.admission import Admission, load_of
from stealth_model.service.batching import Batcher
from stealth_model.service.forwarding import is_forwarded
from stealth_model.service.metrics import ANSWERED, Metrics
from stealth_model.service.protocol import Description, Limits, Reply, Request
from stealth_model.service.refusals import Refusal
from stealth_model.service.tokens import TokenFolder

MOST_UPLOADS = 128
"""The bodies that may be arriving at once. With `max_body`, it bounds their memory."""
UPLOAD_SECONDS = 30.0

_ANYONE = "-"  # the sender, where there are no tokens

log = logging.getLogger(__name__)


class Endpoints:
    def __init__(
        self, keys: Sequence[ServerKey], tokens: TokenFolder | None, limits: Limits
    ) -> None:
        self.description: Description | None = None
        """None until the model is loaded."""
        self._keys, self._tokens, self._limits = keys, tokens, limits
        self._admission, self._metrics = Admission(limits), Metrics()
        self._metrics.ready.set_function(lambda: self.description is not None)
        self._metrics.queued.set_function(lambda: self._admission.queued)
        self._uploads = 0
        self.batcher = Batcher(self._metrics)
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
        started, sender, messages = time.perf_counter(), _ANYONE, 0
        try:
            if self._tokens is None and is_forwarded(http):
                raise Refusal("forwarded")
            description = self._ready()
            request, head = await self._receive(http)
            sender, messages = self._sender_of(request), len(request.envelopes)
            if request.top_k > self._limits.max_top_k or request.asked not in description.offers:
                raise Refusal("unsupported")
            records, load = [], load_of(request)
            if messages:
                with self._admission.admitted(sender, load):
                    records = await self.batcher.records(request, load)
            sealed = Reply(description, records).seal(request.key, head)
            outcome, response = ANSWERED, Response(sealed, media_type=protocol.MEDIA_TYPE)
        except Refusal as refusal:
            outcome, response = refusal.name, await _refused(http, refusal)
        seconds = time.perf_counter() - started
        self._metrics.requests.labels(outcome).inc()
        if outcome == ANSWERED:
            self._metrics.request_seconds.observe(seconds)
        log.info("%s sender=%s messages=%d ms=%.0f", outcome, sender, messages, 1000 * seconds)
        return response

    async def _receive(self, http: HttpRequest) -> tuple[Request, bytes]:
        """The request, and the head to which its reply is bound. The rest of the body is let go."""
        if int(http.headers.get("content-length", 0)) > self._limits.max_body:
            raise Refusal("too_large")
        if self._uploads >= MOST_UPLOADS:
            raise Refusal("queue_full", 1)
        self._uploads += 1
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in http.stream():
                    body += chunk
                    if len(body) > self._limits.max_body:  # a chunked body declares no length
                        raise Refusal("too_large")
        except (TimeoutError, ClientDisconnect):
            raise Refusal("too_slow") from None
        finally:
            self._uploads -= 1
        request = Request.open(bytes(body), self._keys, self._limits.max_messages)
        return request, bytes(body[: protocol.HEAD_BYTES])

    def _sender_of(self, request: Request) -> str:
        sender = self._tokens.sender_of(request.token) if self._tokens else _ANYONE
        if sender is None:
            raise Refusal("unauthorized")
        return sender

    def _ready(self) -> Description:
        if self.description is None:
            raise Refusal("not_ready", 2)
        return self.description

    async def _info(self, _: HttpRequest) -> Response:
        """The fingerprints of the public keys, the model and the index, and the limits."""
        keys = [key.public.fingerprint for key in self._keys]
        own = {"protocol": protocol.VERSION, "key_fingerprints": keys}
        return JSONResponse(own | self._ready().to_dict())

    async def _health(self, _: HttpRequest) -> Response:
        """The process is alive."""
        return JSONResponse({"status": "alive"})

    async def _readiness(self, _: HttpRequest) -> Response:
        """The model is loaded, and requests are taken."""
        self._ready()
        return JSONResponse({"status": "ready"})

    async def _prometheus(self, _: HttpRequest) -> Response:
        """Counts, sizes and times, for Prometheus."""
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _openapi(self, _: HttpRequest) -> Response:
        """This interface, in OpenAPI."""
        summaries = {path: inspect.getdoc(page) or "" for path, page in self._pages.items()}
        return JSONResponse(openapi.document(summaries))


async def _refused(_: HttpRequest, refusal: Any) -> Response:
    headers = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else None
    return JSONResponse({"error": refusal.name, "message": str(refusal)}, refusal.status, headers)
