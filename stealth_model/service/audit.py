"""The audit trail: a line of JSON for each request. No field holds a text, a key or a token."""

import json
import logging
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from io import TextIOWrapper
from logging.handlers import WatchedFileHandler
from pathlib import Path

from stealth_model.errors import StealthError
from stealth_model.service.refusals import REFUSALS

ANSWERED, DROPPED = "answered", "dropped"
OUTCOMES = (ANSWERED, DROPPED, "expired", "revoked", *REFUSALS)

log = logging.getLogger(__name__)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(kw_only=True)
class Entry:
    """It is filled in as the request is opened, so None is what the server never learnt."""

    time: str = field(default_factory=_now)
    sender: str | None = None
    address: str
    messages: int | None = None
    outcome: str = "failed"
    ms: int = 0
    proxy: str | None = None
    unverified_sender: str | None = None
    unverified_address: str | None = None

    def write(self) -> None:
        log.info("%s", json.dumps(vars(self)))


class _PrivateFileHandler(WatchedFileHandler):
    """Only its owner can read a file that this makes, at the start or after a rotation."""

    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="ascii", opener=partial(os.open, mode=0o600))


def append_to(path: Path) -> None:
    """Write the trail to a file of its own, which is opened anew once it has been rotated."""
    try:
        log.handlers, log.propagate = [_PrivateFileHandler(path)], False
    except OSError as error:
        raise StealthError(
            f"Cannot write {path}: {error.strerror}. Give `audit_log` another file."
        ) from None
