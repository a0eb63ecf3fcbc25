"""What key files and envelopes share: a JSON object with a format name and a version."""

import base64
import json
from typing import Any


def dump(kind: str, version: int, fields: dict[str, Any]) -> str:
    return json.dumps({"format": kind, "version": version, **fields}, separators=(",", ":"))


def parse(content: str | bytes) -> dict[str, Any] | None:
    """The object, or None. The parser's own error is dropped because it holds the content."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def encode(value: bytes) -> str:
    return base64.b64encode(value).decode()


def decode(value: object) -> bytes:
    """Raises ValueError unless `value` is exactly what `encode` writes."""
    if not isinstance(value, str):
        raise ValueError("not a string")
    decoded = base64.b64decode(value, validate=True)
    if encode(decoded) != value:  # base64 has spare bits, in which a change would go unseen
        raise ValueError("not canonical")
    return decoded
