"""Every call into the cipher libraries.

PyCryptodome runs all the schemes. Where `cryptography` has the same mode at the same sizes, it
runs instead, because its set-up costs a small fraction as much.
"""

from base64 import urlsafe_b64encode
from dataclasses import dataclass
from typing import Any

from Crypto.Cipher import AES, ARC4, CAST, DES3, Blowfish, ChaCha20, ChaCha20_Poly1305, Salsa20
from Crypto.Util.Padding import pad
from Crypto.Util.strxor import strxor
from cryptography.exceptions import InvalidTag
from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.ciphers.aead import AESCCM, AESGCM, AESOCB3, ChaCha20Poly1305

from stealth_model.crypto.schemes import FERNET_HEADER_BYTES, SCHEMES, Scheme
from stealth_model.errors import StealthError

# One message for all three failures, so that an error does not tell a forger which check it passed.
DAMAGED = (
    "The message is damaged, is not UTF-8 text, or was encrypted under another key. "
    "Check the key, or encrypt the text again."
)

_BLOCK_CIPHERS: dict[str, Any] = {"aes": AES, "3des": DES3, "blowfish": Blowfish, "cast": CAST}
_QUICK_AEADS: dict[str, tuple[Any, range]] = {
    "aes-gcm": (AESGCM, range(8, 129)),
    "aes-ccm": (AESCCM, range(7, 14)),
    "aes-ocb": (AESOCB3, range(12, 16)),
    "chacha20-poly1305": (ChaCha20Poly1305, range(12, 13)),
}
_FULL_TAG = 16
# RFC 5297, section 2.6: SIV's counter starts at its tag, less bits 31 and 63.
_SIV_COUNTER_MASK = ~(1 << 63 | 1 << 31)


@dataclass(frozen=True, slots=True)
class Variant:
    """One encryption of a text. Parts that the scheme lacks are empty."""

    nonce: bytes
    ciphertext: bytes
    tag: bytes


def seal(
    scheme: Scheme, key: bytes, nonce: bytes, data: bytes, associated: bytes | None
) -> Variant:
    if quick := _quick_aead(scheme, key, nonce, scheme.tag_bytes):
        sealed = quick.encrypt(nonce, data, associated)
        return Variant(nonce, sealed[:-_FULL_TAG], sealed[-_FULL_TAG:])
    if scheme.authenticated:
        cipher = _aead(scheme, key, nonce, scheme.tag_bytes, associated)
        return Variant(nonce, *cipher.encrypt_and_digest(data))
    if scheme.name == "xor":
        return Variant(nonce, xor(data, _repeated(key, len(data))), b"")
    if scheme.block_bytes:
        data = pad(data, scheme.block_bytes)
    return Variant(nonce, _cipher(scheme, key, nonce).encrypt(data), b"")


def checked_keystream(
    scheme: Scheme, key: bytes, variant: Variant, associated: bytes | None
) -> bytearray:
    """The bytes whose XOR with the ciphertext is the text, once the tag or block padding holds."""
    if scheme.name == "fernet":
        _check_fernet_tag(key, variant, associated or b"")
        return _block_mask(SCHEMES["aes-cbc"], key[16:], variant, checked=True)
    if scheme.block_bytes:
        return _block_mask(scheme, key, variant, checked=True)
    if not scheme.authenticated and scheme.name != "aes-cfb8":
        return _forward_keystream(scheme, key, variant)
    scratch = bytearray(len(variant.ciphertext))
    try:
        if scheme.name == "aes-cfb8":
            _cipher(scheme, key, variant.nonce).decrypt(variant.ciphertext, output=scratch)
            return _masked(scratch, variant.ciphertext)
        if not _open_into(scratch, scheme, key, variant, associated):
            raise StealthError(DAMAGED)
        if scheme.name == "aes-ocb":
            return _masked(scratch, variant.ciphertext)
    finally:
        wipe(scratch)
    return _forward_keystream(scheme, key, variant)


def unchecked_keystream(scheme: Scheme, key: bytes, variant: Variant) -> bytearray:
    """What a key gives when no check stops it. Block padding is cut only where it holds."""
    if scheme.block_bytes:
        return _block_mask(scheme, key, variant, checked=False)
    if scheme.name != "aes-ocb":
        return _forward_keystream(scheme, key, variant)
    cipher = _aead(scheme, key, variant.nonce, len(variant.tag), None)
    return _masked(cipher.decrypt(variant.ciphertext) + cipher.decrypt(), variant.ciphertext)


def xor(left: bytes | bytearray, right: bytes | bytearray) -> bytes:
    return (int.from_bytes(left) ^ int.from_bytes(right)).to_bytes(len(left))


def wipe(buffer: bytearray) -> None:
    buffer[:] = bytes(len(buffer))  # an equal length keeps the same memory


def _forward_keystream(scheme: Scheme, key: bytes, variant: Variant) -> bytearray:
    """Run the cipher forwards, over zeros or (CFB) over ciphertext. No plaintext is computed."""
    nonce, size = variant.nonce, len(variant.ciphertext)
    if quick := _quick_aead(scheme, key, nonce, len(variant.tag)):
        keystream = bytearray(size + _FULL_TAG)
        quick.encrypt_into(nonce, bytes(size), None, keystream)
        keystream[size:] = bytes(_FULL_TAG)  # a second tag under one nonce would help a forger
        del keystream[size:]
        return keystream
    if scheme.name == "xor":
        return _repeated(key, size)
    if scheme.name == "aes-cfb":
        previous_blocks = (nonce + variant.ciphertext)[: size + -size % AES.block_size]
        return bytearray(AES.new(key, AES.MODE_ECB).encrypt(previous_blocks)[:size])
    if scheme.name == "aes-siv":
        counter = int.from_bytes(variant.tag) & _SIV_COUNTER_MASK
        cipher = AES.new(key[len(key) // 2 :], AES.MODE_CTR, nonce=b"", initial_value=counter)
        return bytearray(cipher.encrypt(bytes(size)))
    if scheme.authenticated:
        return bytearray(_aead(scheme, key, nonce, len(variant.tag), None).encrypt(bytes(size)))
    try:
        return bytearray(_cipher(scheme, key, nonce).encrypt(bytes(size)))
    except (ValueError, OverflowError):  # an imported counter can start too near its end
        raise StealthError(DAMAGED) from None


def _block_mask(scheme: Scheme, key: bytes, variant: Variant, *, checked: bool) -> bytearray:
    """ECB and CBC have no keystream, so mask the inverse cipher's output with the ciphertext."""
    size = len(variant.ciphertext)
    if size == 0 or size % scheme.block_bytes:
        raise StealthError(DAMAGED)
    scratch = bytearray(size)
    try:
        _cipher(scheme, key, variant.nonce).decrypt(variant.ciphertext, output=scratch)
        filler = scratch[-1]
        if 1 <= filler <= scheme.block_bytes and scratch.endswith(bytes([filler]) * filler):
            size -= filler
        elif checked:
            raise StealthError(DAMAGED)
        return _masked(memoryview(scratch)[:size], variant.ciphertext[:size])
    finally:
        wipe(scratch)


def _masked(opened: bytes | bytearray | memoryview, ciphertext: bytes) -> bytearray:
    mask = bytearray(len(ciphertext))
    if ciphertext:
        strxor(opened, ciphertext, output=mask)
    return mask


def _check_fernet_tag(key: bytes, variant: Variant, header: bytes) -> None:
    # The tag covers the parts joined, so a longer header could swallow the text's first blocks.
    if len(header) != FERNET_HEADER_BYTES:
        raise StealthError(DAMAGED)
    token = urlsafe_b64encode(header + variant.nonce + variant.ciphertext + variant.tag)
    try:
        Fernet(urlsafe_b64encode(key)).extract_timestamp(token)  # verifies, and does not decrypt
    except InvalidToken:
        raise StealthError(DAMAGED) from None


def _open_into(
    scratch: bytearray, scheme: Scheme, key: bytes, variant: Variant, associated: bytes | None
) -> bool:
    """Whether the tag holds. Neither library checks one without writing the plaintext out."""
    try:
        if quick := _quick_aead(scheme, key, variant.nonce, len(variant.tag)):
            quick.decrypt_into(variant.nonce, variant.ciphertext + variant.tag, associated, scratch)
            return True
        cipher = _aead(scheme, key, variant.nonce, len(variant.tag), associated)
        if scheme.name == "aes-ocb":  # takes no `output`
            scratch[:] = cipher.decrypt_and_verify(variant.ciphertext, variant.tag)
        elif scheme.name.endswith("poly1305"):  # takes it only in two steps
            cipher.decrypt(variant.ciphertext, output=scratch)
            cipher.verify(variant.tag)
        else:
            cipher.decrypt_and_verify(variant.ciphertext, variant.tag, output=scratch)
    except (InvalidTag, ValueError):
        return False
    return True


def _quick_aead(scheme: Scheme, key: bytes, nonce: bytes, tag_bytes: int) -> Any:
    mode, nonce_sizes = _QUICK_AEADS.get(scheme.name, (None, range(0)))
    return mode(key) if mode and len(nonce) in nonce_sizes and tag_bytes == _FULL_TAG else None


def _aead(
    scheme: Scheme, key: bytes, nonce: bytes, tag_bytes: int, associated: bytes | None
) -> Any:
    cipher: Any
    if scheme.name == "aes-siv":
        cipher = AES.new(key, AES.MODE_SIV, nonce=nonce) if nonce else AES.new(key, AES.MODE_SIV)
    elif scheme.name.endswith("poly1305"):
        cipher = ChaCha20_Poly1305.new(key=key, nonce=nonce)
    else:
        mode = getattr(AES, f"MODE_{scheme.name.removeprefix('aes-').upper()}")
        cipher = AES.new(key, mode, nonce=nonce, mac_len=tag_bytes)
    if associated is not None:  # to SIV, an empty string differs from none
        cipher.update(associated)
    return cipher


def _cipher(scheme: Scheme, key: bytes, nonce: bytes) -> Any:
    if scheme.name == "rc4":
        return ARC4.new(key)
    if scheme.name == "salsa20":
        return Salsa20.new(key, nonce)
    if scheme.name == "chacha20":
        return _chacha20(key, nonce)
    if scheme.name == "aes-ctr":
        return AES.new(key, AES.MODE_CTR, nonce=b"", initial_value=nonce.ljust(16, b"\0"))
    if scheme.family == "cfb":
        bits = 8 if scheme.name == "aes-cfb8" else 128
        return AES.new(key, AES.MODE_CFB, iv=nonce, segment_size=bits)
    module = _BLOCK_CIPHERS[scheme.name.partition("-")[0]]
    if scheme.family == "ecb":
        return module.new(key, module.MODE_ECB)
    return module.new(key, module.MODE_CBC, iv=nonce)


def _chacha20(key: bytes, nonce: bytes) -> Any:
    if len(nonce) != 16:
        return ChaCha20.new(key=key, nonce=nonce)
    # OpenSSL's 16 bytes are a little-endian block counter and then the nonce.
    cipher = ChaCha20.new(key=key, nonce=nonce[8:])
    cipher.seek(64 * int.from_bytes(nonce[:8], "little"))
    return cipher


def _repeated(key: bytes, size: int) -> bytearray:
    return (bytearray(key) * (size // len(key) + 1))[:size]
