"""Hex and base64, as other tools write them."""

import base64
import re
from collections.abc import Callable, Iterable
from typing import Literal

Encoding = Literal["hex", "base64"]
Tell = Callable[[str], None]
"""Takes a sentence on how input was read. It never holds any of that input."""

_HEX_PREFIX = re.compile(r"^(0x|\\x)", re.IGNORECASE)  # as SQL Server and PostgreSQL export it
_HEX = re.compile(r"[0-9a-f]+", re.IGNORECASE)


def decode(value: str, encoding: Encoding | Literal["text"]) -> bytes:
    """Raises ValueError. Takes wrapped lines, and base64 that is URL-safe or lacks its padding."""
    if encoding == "text":
        return value.encode()
    value = "".join(value.split())
    if encoding == "hex":
        return bytes.fromhex(_HEX_PREFIX.sub("", value))
    value = value.rstrip("=")
    return base64.b64decode(value + "=" * (-len(value) % 4), altchars=b"-_", validate=True)


def guess_encoding(values: Iterable[str]) -> Encoding:
    """By vote, since a short base64 value can look like hex and a damaged hex value may not."""
    used = [joined for value in values if (joined := "".join(value.split()))]
    hex_like = sum(bool(_HEX.fullmatch(_HEX_PREFIX.sub("", value))) for value in used)
    return "hex" if 2 * hex_like >= len(used) else "base64"
