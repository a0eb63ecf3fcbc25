"""Who may send: a folder with a file for each sender, which holds a hash of its token.

A token names its sender, and the server reads that one file at each request. So a token that is
added or revoked counts at once, and two changes cannot undo each other.
"""

import hashlib
import json
import re
import secrets
from hmac import compare_digest
from pathlib import Path

from stealth_model._io import StrPath, atomic_write, read_versioned
from stealth_model.errors import StealthError, UsageError

_FORMAT, _VERSION = "stealth-sender", 1
_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_TOKEN = re.compile(rf"stealth1\.({_NAME})\.[0-9a-f]{{48}}")


class TokenFolder:
    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)

    def senders(self) -> list[str]:
        if not self.folder.is_dir():
            raise StealthError(
                f"{self.folder} is not a folder of tokens. Make it with `stealth token add`."
            )
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def add(self, sender: str, out: StrPath) -> None:
        """Write a new token for `sender` to `out`, and keep only its hash."""
        if self._file(sender).exists():
            raise StealthError(f"{sender} has a token. Revoke it first, or choose another name.")
        token = f"stealth1.{sender}.{secrets.token_hex(24)}"
        with atomic_write(out, overwrite=False, private=True) as file:
            file.write(f"{token}\n".encode())
        stored = {"format": _FORMAT, "version": _VERSION, "sha256": _hashed(token)}
        try:
            with atomic_write(self._file(sender), overwrite=False) as file:
                file.write(f"{json.dumps(stored)}\n".encode())
        except StealthError:
            Path(out).unlink()  # no server would accept it
            raise

    def revoke(self, sender: str) -> None:
        if sender not in self.senders():
            raise StealthError(f"{sender!r} has no token. See who has with `stealth token list`.")
        try:
            self._file(sender).unlink()
        except OSError as error:
            raise StealthError(
                f"Cannot change {self.folder}: {error.strerror}. Run this as its owner."
            ) from None

    def sender_of(self, token: str) -> str | None:
        """Whose token this is, if it is in force. A file that cannot be read admits nobody."""
        if not (found := _TOKEN.fullmatch(token)):
            return None
        try:
            stored = read_versioned(self._file(found[1]), _FORMAT, _VERSION)
        except StealthError:
            return None
        matches = compare_digest(str(stored.get("sha256")).encode(), _hashed(token).encode())
        return found[1] if matches else None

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
