"""The sender's side of HTTP, on urllib3. Nothing that it reads is trusted, or quoted."""

import copy
import json
import math
import random
import re
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self
from urllib.parse import urlsplit

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPSConnectionPool, Retry, Timeout
from urllib3.exceptions import HTTPError, MaxRetryError

from stealth_model._io import StrPath
from stealth_model.errors import StealthError, UsageError
from stealth_model.service.protocol import MEDIA_TYPE, PATH
from stealth_model.service.refusals import Refusal

MAX_REPLY_BYTES = 256 * 2**20

_MAX_REFUSAL_BYTES = 4096
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_CONNECT_SECONDS = 10.0
_KEPT_CONNECTIONS = 64
_BUSY = (429, 503)
_PASSING = (408, 500, 502, 504, *_BUSY)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class Transport:
    """Threads may share it, and each gets a connection of its own."""

    def __init__(
        self,
        url: str,
        *,
        ca_file: StrPath | None,
        retries: int,
        timeout: float,
        note: Callable[[str], None],
    ) -> None:
        if retries < 0 or not 0 < timeout < math.inf:
            raise UsageError("Give `retries` of 0 or more, and a `timeout` above 0.")
        pool, self._path = _pool_for(url, ca_file)
        self._new_pool = partial(
            pool,
            maxsize=_KEPT_CONNECTIONS,
            headers={"Content-Type": MEDIA_TYPE},
            timeout=Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout),
        )
        self._new_retries = partial(_Retries, retries, timeout, note)
        self._pool = self._new_pool()

    def post(self, body: bytes) -> bytes:
        """The server keeps no state, so to send the same request again is always safe."""
        retries: Retry = self._new_retries()
        while True:
            response = self._pool.urlopen(
                "POST", self._path, body, retries=retries, redirect=False, preload_content=False
            )
            if response.status != 200:
                raise _refusal(response)
            try:
                return _content(response)
            except HTTPError as error:  # urlopen's own retries end where the body begins
                retries = (response.retries or retries).increment("POST", error=error)
                retries.sleep()

    def close(self) -> None:
        used, self._pool = self._pool, self._new_pool()
        used.close()


class _Retries(Retry):
    """A server that says how long to wait is alive, so the count starts again, until `timeout`.

    After that, a proxy's 502 only means that it tried a replica which is down.
    """

    def __init__(self, count: int, timeout: float, note: Callable[[str], None]) -> None:
        super().__init__(
            count,
            allowed_methods=None,
            status_forcelist=_PASSING,
            backoff_factor=_FIRST_PAUSE,
            backoff_max=_LONGEST_PAUSE,
            respect_retry_after_header=False,  # or a 413 that has one would be sent again
        )
        self._count, self._timeout, self._note = count, timeout, note
        self._started, self._cause = time.monotonic(), ""
        self._is_alive = False

    def new(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def increment(  # type: ignore[override]
        self,
        method: str | None = None,
        url: str | None = None,
        response: BaseHTTPResponse | None = None,
        error: Exception | None = None,
        **_: Any,
    ) -> Self:
        failure = _refusal(response) if response else _no_answer(error)
        self._cause = str(failure).partition(". ")[0]
        if wait := self._wait(response):
            if time.monotonic() + wait <= self._started + self._timeout:
                return self.new(total=self._count, history=(), _is_alive=True)
        else:
            with suppress(MaxRetryError):
                return super().increment(method, url, response, error)
        raise failure from None

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        # urlopen recurses at each try, so a wait of hours must not take thousands of them.
        least = max(_FIRST_PAUSE, (time.monotonic() - self._started) / 50)
        pause = max(self._wait(response) or self.get_backoff_time(), least)
        pause *= random.uniform(1, 1.2)  # senders that failed together should not return together
        self._note(f"{self._cause}. Trying again in {pause:.1f} s.")
        time.sleep(pause)

    def _wait(self, response: BaseHTTPResponse | None) -> int | None:
        if self._is_alive and response and response.status == 502:
            return 1
        return _asked_wait(response)


def _asked_wait(response: BaseHTTPResponse | None) -> int | None:
    """The seconds that a busy server asks for, but at least one."""
    wait = response.headers.get("Retry-After", "") if response and response.status in _BUSY else ""
    return max(int(wait), 1) if re.fullmatch("[0-9]{1,9}", wait) else None


def _content(response: BaseHTTPResponse) -> bytes:
    content = bytearray()
    while chunk := response.read(2**20, decode_content=False):
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            response.close()
            raise StealthError("The reply is over 256 MiB. Check the address, or lower `top_k`.")
    return bytes(content)


def _refusal(response: BaseHTTPResponse) -> StealthError:
    try:
        return Refusal(json.loads(response.read(_MAX_REFUSAL_BYTES, decode_content=False))["error"])
    except (HTTPError, ValueError, LookupError, TypeError, RecursionError):
        advice = "Check that it is a STEALTH server's, and any proxy on the way."
    finally:
        response.close()
    if response.status == 413:
        advice = "A proxy takes smaller requests than the server. Ask its operator to raise that."
    elif response.status in (502, 504):
        advice = "A proxy got no answer from the server. Ask its operator whether it is running."
    elif 300 <= response.status < 400:
        advice = "That is a redirect, which is never followed. Give the final address, or https://."
    return StealthError(f"The address answered with HTTP status {response.status}. {advice}")


def _no_answer(error: BaseException | None) -> StealthError:
    """Raises what no further try can mend."""
    while error and (inner := error.__cause__ or _wrapped(error)):
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        raise StealthError(
            f"The server's TLS certificate is not trusted ({error.verify_message}). "
            "Check the address, or give its issuer as `ca_file`."
        ) from None
    if isinstance(error, ssl.SSLError) and error.reason in _NOT_TLS:
        raise StealthError(
            "That port does not speak TLS. Check the port, or start the address with http://."
        ) from None
    cause = getattr(error, "strerror", None) or type(error).__name__
    return StealthError(
        f"No answer from the server: {cause}. Check the address, and that it is running."
    )


def _wrapped(error: BaseException) -> BaseException | None:
    return next((part for part in error.args if isinstance(part, BaseException)), None)


def _pool_for(url: str, ca_file: StrPath | None) -> tuple[Callable[..., HTTPConnectionPool], str]:
    """What makes a pool of connections to `url`, and the path to post to."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname, parts.port
        plain = re.fullmatch("[!-~]+", url.strip()) and not (parts.username or parts.query)
        if not (host and plain and host.encode("idna") and parts.scheme in ("http", "https")):
            raise ValueError
    except ValueError:
        raise UsageError(
            "The server's address is not a plain URL. Give one such as http://127.0.0.1:8700."
        ) from None
    path = parts.path.rstrip("/").removesuffix(PATH) + PATH
    if parts.scheme == "http":
        if ca_file:
            raise UsageError("`ca_file` is for TLS. Start the address with https://.")
        return partial(HTTPConnectionPool, host, port or 80), path
    try:
        context = ssl.create_default_context(cafile=ca_file and str(ca_file))
    except OSError:
        raise StealthError("Cannot read `ca_file`. Give a PEM file of certificates.") from None
    return partial(HTTPSConnectionPool, host, port or 443, ssl_context=context), path
