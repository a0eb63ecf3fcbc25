"""Who may send: a folder with a file for each sender, which holds a hash of its token.

A token names its sender, and the server reads that one file at each request. So a token that is
added or revoked counts at once, and two changes cannot undo each other. A revoked token's file
moves to `revoked/`, by which the server still knows whose it was.
"""

import hashlib
import json
import os
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from hmac import compare_digest
from pathlib import Path
from typing import Literal

from stealth_model._io import StrPath, atomic_write, read_versioned
from stealth_model.errors import StealthError, UsageError

_FORMAT, _VERSION = "stealth-sender", 2  # version 1 has no `expires`
_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_TOKEN = re.compile(rf"stealth1\.({_NAME})\.[0-9a-f]{{48}}")

Standing = Literal["valid", "expired", "revoked", "unknown"]


@dataclass(frozen=True)
class Grant:
    sha256: str
    expires: datetime | None

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)


class TokenFolder:
    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)

    def senders(self) -> list[str]:
        """Those whose token is not revoked, though it may have expired."""
        if not self.folder.is_dir():
            raise StealthError(
                f"{self.folder} is not a folder of tokens. Make it with `stealth token add`."
            )
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def add(self, sender: str, out: StrPath, expires: datetime | None = None) -> None:
        """Write a new token for `sender` to `out`, and keep only its hash."""
        if self._file(sender).exists():
            raise StealthError(f"{sender} has a token. Revoke it first, or choose another name.")
        token = f"stealth1.{sender}.{secrets.token_hex(24)}"
        with atomic_write(out, overwrite=False, private=True) as file:
            file.write(f"{token}\n".encode())
        end = expires and expires.astimezone(UTC).isoformat()
        stored = {"format": _FORMAT, "version": _VERSION, "sha256": _hashed(token), "expires": end}
        try:
            with atomic_write(self._file(sender), overwrite=False) as file:
                file.write(f"{json.dumps(stored)}\n".encode())
        except StealthError:
            Path(out).unlink()  # no server would accept it
            raise

    def revoke(self, sender: str) -> None:
        if sender not in self.senders():
            raise StealthError(f"{sender!r} has no token. See who has with `stealth token list`.")
        grant = self.grant(sender)
        revoked = self._revoked(sender, grant.sha256 if grant else "unreadable")
        try:
            revoked.parent.mkdir(exist_ok=True)
            self._file(sender).replace(revoked)
        except OSError as error:
            raise StealthError(
                f"Cannot change {self.folder}: {error.strerror}. Run this as its owner."
            ) from None

    def grant(self, sender: str) -> Grant | None:
        """A file that cannot be read admits nobody."""
        try:
            stored = read_versioned(self._file(sender), _FORMAT, _VERSION)
            end = stored["expires"] if stored["version"] > 1 else None
            expires = None if end is None else datetime.fromisoformat(end)
            sha256 = bytes.fromhex(stored["sha256"]).hex()
        except (StealthError, KeyError, TypeError, ValueError):
            return None
        return None if expires and not expires.tzinfo else Grant(sha256, expires)

    def check(self, token: str) -> tuple[str | None, Standing]:
        """The name in a token, and its standing. An `unknown` token's name is only a claim."""
        if not (found := _TOKEN.fullmatch(token)):
            return None, "unknown"
        sender, sha256 = found[1], _hashed(token)
        if (grant := self.grant(sender)) and compare_digest(grant.sha256, sha256):
            return sender, "expired" if grant.has_expired else "valid"
        return sender, "revoked" if os.access(self._revoked(sender, sha256), os.F_OK) else "unknown"

    def _revoked(self, sender: str, sha256: str) -> Path:
        return self.folder / "revoked" / f"{sender}.{sha256}.json"

    def _file(self, sender: str) -> Path:
        if not re.fullmatch(_NAME, sender):
            raise UsageError(
                "A sender's name has up to 64 letters, digits, - and _, and starts with a letter "
                "or a digit. Choose one such as clinic-a."
            )
        return self.folder / f"{sender}.json"


def checked_token(token: str) -> str:
    if not _TOKEN.fullmatch(token := token.strip()):
        raise StealthError(
            "This is not a token, or it is cut short. Give what `stealth token add` wrote."
        )
    return token


def read_token(path: StrPath) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(1024)
    except OSError as error:
        # The name is left out: a token given in place of its file's name must not reach a log.
        raise StealthError(
            f"Cannot read the token file: {error.strerror}. Check its path."
        ) from None
    return checked_token(content.decode(json.detect_encoding(content), "replace"))


def _hashed(token: str) -> str:
    """A token has 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()
