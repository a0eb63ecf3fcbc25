"""The sender's side of HTTP: kept connections, and retries. Nothing that it reads is trusted."""

import json
import math
import random
import re
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from urllib.parse import urlsplit

from stealth_model._io import StrPath
from stealth_model.errors import StealthError, UsageError
from stealth_model.service.protocol import MEDIA_TYPE, PATH
from stealth_model.service.refusals import Refusal

MAX_REPLY_BYTES = 256 * 2**20

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_CONNECT_SECONDS = 10.0
_BUSY = (429, 503)
_PASSING = (408, 500, 502, 504, *_BUSY)


class _Setback(Exception):
    """A failure that may pass. `wait` is the seconds that a busy server asked for."""

    def __init__(self, cause: str, wait: int | None = None) -> None:
        self.cause, self.wait = cause, wait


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
        self._connect, self._path = _connector(url, ca_file)
        self._retries, self._timeout, self._note = retries, timeout, note
        self._idle: deque[HTTPConnection] = deque()

    def post(self, body: bytes) -> bytes:
        """The server keeps no state, so to send the same request again is always safe."""
        failures, deadline = 0, time.monotonic() + self._timeout
        while True:
            try:
                return self._attempt(body)
            except _Setback as setback:
                cause, asked = setback.cause, setback.wait
            # Chance keeps senders that failed together from coming back together.
            if asked is None:
                failures += 1
                pause = _FIRST_PAUSE * 2 ** min(failures - 1, 16)
                pause = min(pause, _LONGEST_PAUSE) * random.uniform(0.75, 1.25)
                if failures > self._retries:
                    raise StealthError(cause)
            else:
                pause = asked + random.uniform(0, _FIRST_PAUSE)
                if time.monotonic() + pause > deadline:
                    raise StealthError(cause)
            self._note(f"{cause.partition('. ')[0]}. Trying again in {pause:.1f} s.")
            time.sleep(pause)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _attempt(self, body: bytes) -> bytes:
        try:
            # The server may have closed an idle connection, which is no failure.
            with suppress(IndexError, ConnectionError, ssl.SSLEOFError):
                return self._exchange(self._idle.pop(), body)
            return self._exchange(self._connect(), body)
        except ssl.SSLCertVerificationError as error:
            raise StealthError(
                f"The server's TLS certificate is not trusted ({error.verify_message}). "
                "Check the address, or give its issuer as `ca_file`."
            ) from None
        except (OSError, HTTPException) as error:
            # An HTTPException quotes what it read, so only its kind is told.
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise _Setback(
                f"No answer from the server: {cause}. Check the address, and that it is running."
            ) from None

    def _exchange(self, connection: HTTPConnection, body: bytes) -> bytes:
        try:
            if connection.sock is None:
                connection.timeout = min(self._timeout, _CONNECT_SECONDS)
                connection.connect()
            connection.sock.settimeout(self._timeout)
            connection.request("POST", self._path, body, {"Content-Type": MEDIA_TYPE})
            response = connection.getresponse()
            content = _content(response)
        except BaseException:
            connection.close()
            raise
        if not response.will_close:
            self._idle.append(connection)
        if response.status != 200:
            raise _failure(response, content)
        return content


def _content(response: HTTPResponse) -> bytes:
    content = bytearray()
    while chunk := response.read(2**20):
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise StealthError("The reply is over 256 MiB. Check the address, or lower `top_k`.")
    if response.length:
        raise IncompleteRead(b"")
    return bytes(content)


def _failure(response: HTTPResponse, content: bytes) -> Exception:
    error = StealthError(
        f"The address answered with HTTP status {response.status}. "
        "Check that it is a STEALTH server's, and any proxy on the way."
    )
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        error = Refusal(json.loads(content)["error"])
    if response.status not in _PASSING:
        return error
    wait = response.getheader("Retry-After", "")
    is_busy = response.status in _BUSY and re.fullmatch("[0-9]{1,9}", wait)
    return _Setback(str(error), int(wait) if is_busy else None)


def _connector(url: str, ca_file: StrPath | None) -> tuple[Callable[[], HTTPConnection], str]:
    """What makes a connection to `url`, and the path to post to."""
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
        return partial(HTTPConnection, host, port or 80), path
    try:
        context = ssl.create_default_context(cafile=ca_file and str(ca_file))
    except OSError:
        raise StealthError("Cannot read `ca_file`. Give a PEM file of certificates.") from None
    return partial(HTTPSConnection, host, port or 443, context=context), path
