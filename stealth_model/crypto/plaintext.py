"""Ordinary decryption, for the decrypt-then-embed baseline. Reconstruction never imports this."""

from stealth_model.crypto import ciphers
from stealth_model.crypto.envelope import Envelope
from stealth_model.crypto.keys import AnyKey
from stealth_model.crypto.padding import MAX_TEXT_BYTES, PAD_BYTE
from stealth_model.crypto.unlocking import unlock
from stealth_model.errors import StealthError


def decrypt(envelope: Envelope, key: AnyKey, *, max_bytes: int = MAX_TEXT_BYTES) -> str:
    first = unlock(envelope, key, max_bytes=max_bytes).variants[0]
    data = ciphers.xor(first.ciphertext, first.keystream)
    try:
        return (data.rstrip(bytes([PAD_BYTE])) if envelope.padded else data).decode()
    except UnicodeDecodeError:
        raise StealthError(ciphers.DAMAGED) from None
