"""What a master key and an envelope's header give: message keys, check value, associated data."""

from dataclasses import dataclass
from itertools import count

from stealth_model.crypto.envelope import CHECK_BYTES
from stealth_model.crypto.keys import Key, is_single_des
from stealth_model.crypto.schemes import Scheme

_LABEL = "stealth-envelope/1"
_SEALED_ID_LABEL = "stealth-envelope/3"


@dataclass(frozen=True, slots=True)
class Header:
    id: str | bytes
    """Bytes are a sealed id."""
    scheme: Scheme
    variants: int
    padded: bool
    salt: bytes

    @property
    def associated(self) -> bytes:
        # The id is the only field that can hold a slash, and it comes last. The labels differ so
        # that a sealed id cannot be passed off as a clear one.
        settings = f"{self.scheme.name}/{self.variants}/{self.padded:d}"
        if isinstance(self.id, bytes):
            return f"{_SEALED_ID_LABEL}/{settings}/".encode() + self.id
        return f"{_LABEL}/{settings}/{self.id}".encode()

    def key_check(self, key: Key) -> bytes:
        """The check value's first half. It is salted, so it does not link envelopes to a key."""
        return key.derive(self.salt, f"check/{_LABEL}".encode(), CHECK_BYTES // 2)

    def header_check(self, key: Key) -> bytes:
        """Its second half, which shows relabelling even in schemes that have no tag."""
        return key.derive(self.salt, b"header/" + self.associated, CHECK_BYTES // 2)

    def message_key(self, key: Key, variant: int) -> bytes:
        scheme = self.scheme
        for attempt in count():
            info = f"key/{_LABEL}/{scheme.name}/{variant}/{attempt}".encode()
            secret = key.derive(self.salt, info, scheme.key_bytes)
            if not (scheme.name.startswith("3des") and is_single_des(secret)):
                break
        return secret
