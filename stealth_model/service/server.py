"""A server: HTTP on a thread of its own, and the model on the thread that loaded it."""

import ctypes
import ipaddress
import socket
import sys
import threading
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Self

import uvicorn

from stealth_model._io import StrPath, digest
from stealth_model.crypto import padded_size
from stealth_model.crypto.server_keys import ServerKey
from stealth_model.errors import StealthError, UsageError
from stealth_model.service.connections import IDLE_SECONDS, HttpServer, listen_on, most_connections
from stealth_model.service.endpoints import Endpoints
from stealth_model.service.forwarding import networks
from stealth_model.service.protocol import Description, Limits, Request, request_size
from stealth_model.service.tokens import TokenFolder

if TYPE_CHECKING:
    from stealth_model.pipeline import Reconstructor

_DRAIN_SECONDS = 120
_PR_SET_DUMPABLE = 4


class Server:
    """It listens inside its `with` block, and says that it is not ready until `load`.

    with Server([key]) as server:
        server.load(Reconstructor("icd10"))
        server.run()
    """

    def __init__(
        self,
        keys: Sequence[ServerKey],
        *,
        host: str = "127.0.0.1",
        port: int = 8700,
        tokens: StrPath | None = None,
        proxies: Sequence[str] = (),
        limits: Limits = Limits(),  # noqa: B008
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
    ) -> None:
        """With port 0, the system chooses one, which `url` then has.

        `proxies` are the addresses or networks whose `X-Forwarded-For` the audit trail believes.
        """
        if limits.max_body < (least := request_size(1, padded_size(limits.max_bytes))):
            raise UsageError(
                f"A message of `max_bytes` needs a request of {least:,} bytes. "
                "Raise `max_body`, or lower `max_bytes`."
            )
        admitted = None if tokens is None else TokenFolder(tokens)
        if admitted:
            admitted.senders()  # refuses a mistyped folder
        family, address = listening_address(host, port, has_tokens=admitted is not None)
        self._limits, most = limits, most_connections()
        # Requests in the queue leave some connections for health checks and for refusals.
        self._endpoints = Endpoints(keys, admitted, limits, networks(proxies), most * 3 // 4)
        config, listener = _config(self._endpoints, tls_cert, tls_key), listen_on(family, address)
        self._http = HttpServer(config, listener, most, self._endpoints.metrics)
        name, port = listener.getsockname()[:2]
        name = f"[{name}]" if family == socket.AF_INET6 else name
        self.url = f"{'https' if tls_cert else 'http'}://{name}:{port}"
        self._thread = threading.Thread(target=self._listen, name="http", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.should_exit = self._http.force_exit = True
        self._thread.join()

    def load(self, reconstructor: "Reconstructor") -> Description:
        """Check and warm the model, and become ready."""
        if reconstructor.exposure is not None:
            raise StealthError(f"A server takes only the hidden path. {reconstructor.exposure}")
        # First passes lay out the index and compile kernels, of which a batch has its own.
        description = describe(reconstructor, self._limits)
        for count in 1, 16:
            trial, options = Request.of(["ready"] * count), description.offers.options
            reconstructor.records(trial.envelopes, [trial.key] * count, top_k=1, **options)
        self._reconstructor, self._endpoints.description = reconstructor, description
        return description

    def run(self) -> None:
        """Answer requests until `drain` has been called, and the last of them is answered."""
        self._endpoints.batcher.run(self._reconstructor)

    def drain(self) -> None:
        """Take no new request, and finish the others. Any thread or signal handler may call it."""
        self._endpoints.description = None
        self._http.should_exit = True

    def _listen(self) -> None:
        try:
            self._http.listen()
        finally:
            self._endpoints.batcher.close()


def describe(reconstructor: "Reconstructor", limits: Limits) -> Description:
    encoder, index = reconstructor.encoder, reconstructor.index
    fingerprint, level = index.fingerprint, reconstructor.related_threshold
    if level != encoder.config.related_threshold:  # the same rows then give other answers
        fingerprint = digest([fingerprint, level])
    if calibration := index.settings.calibration:
        fingerprint = digest([fingerprint, asdict(calibration)])
    return Description(
        model=encoder.name,
        model_fingerprint=reconstructor.fingerprint,
        index_fingerprint=fingerprint,
        dtype=str(encoder.runtime.dtype).removeprefix("torch."),
        columns=list(index.columns),
        calibrated=reconstructor.calibration is not None,
        findings=reconstructor.has_findings,
        limits=limits,
        code_set=reconstructor.code_set,
    )


def listening_address(
    host: str, port: int, *, has_tokens: bool
) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """A name could resolve to anything, so the only one that is taken is localhost."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise UsageError("`host` is not an IP address. Give one such as 127.0.0.1.") from None
    if not (address.is_loopback or has_tokens):
        raise UsageError(
            f"Other machines can reach {host}, so senders need tokens. "
            "Make them with `stealth token add`, and give their folder as `tokens`."
        )
    return socket.AF_INET6 if address.version == 6 else socket.AF_INET, (str(address), port)


def forbid_core_dumps() -> None:
    """A dump of this process would hold its keys, and the texts that it was reading."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # where dumps go to a pipe, as under systemd, the limit is ignored
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))


def _config(endpoints: Endpoints, cert: StrPath | None, key: StrPath | None) -> uvicorn.Config:
    if key and not cert:
        raise UsageError("`tls_key` needs its certificate. Give `tls_cert` too.")
    config = uvicorn.Config(
        endpoints.app,
        loop="asyncio",  # uvloop would take a connection's socket away from `HttpServer`
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        ssl_certfile=cert,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError:
        raise StealthError(
            "Cannot load the TLS certificate. Give `tls_cert` and `tls_key` as matching PEM files."
        ) from None
    return config
