"""The schemes: their sizes, and what to know before choosing one."""

from collections.abc import Collection
from dataclasses import dataclass

from stealth_model.errors import UsageError

DEFAULT_SCHEME = "aes-gcm"
FERNET_HEADER_BYTES = 9
"""A Fernet token's version and time, which an envelope keeps as its associated data."""


@dataclass(frozen=True)
class Scheme:
    """`*_bytes` are the sizes that `encrypt` writes; `*_sizes`, those that an import may have."""

    name: str
    family: str
    key_bytes: int
    key_sizes: Collection[int]
    nonce_bytes: int = 0
    nonce_sizes: Collection[int] = (0,)
    tag_bytes: int = 0
    tag_sizes: Collection[int] = (0,)
    block_bytes: int = 0
    """The multiple to which PKCS#7 pads the text, or 0 where the ciphertext has its length."""
    weakness: str | None = None

    @property
    def authenticated(self) -> bool:
        return self.tag_bytes > 0

    @property
    def broken(self) -> bool:
        return self.weakness is not None

    @property
    def caution(self) -> str | None:
        """What to tell whoever chooses this scheme."""
        if self.broken:
            return f"{self.name} is broken ({self.weakness}) and does not detect tampering."
        return None if self.authenticated else f"{self.name} does not detect tampering."


_AES = (16, 24, 32)
_DES3 = (16, 24)
_EQUAL_BLOCKS = "equal blocks encrypt alike"
_SMALL_BLOCKS = "64-bit blocks collide"
_ANY_NONCE = range(1, 1025)
# A prefix of a GCM or EAX tag is a valid tag, so a forger could choose the shortest one accepted.
_LONG_TAGS = range(12, 17)

SCHEMES: dict[str, Scheme] = {
    scheme.name: scheme
    for scheme in (
        Scheme("xor", "stream", 32, range(1, 1025), weakness="its key repeats"),
        Scheme("rc4", "stream", 16, range(5, 257), weakness="its keystream is biased"),
        Scheme("salsa20", "stream", 32, (16, 32), 8, (8,)),
        Scheme("chacha20", "stream", 32, (32,), 12, (8, 12, 16, 24)),
        Scheme("aes-ecb", "ecb", 32, _AES, block_bytes=16, weakness=_EQUAL_BLOCKS),
        Scheme("blowfish-ecb", "ecb", 16, range(4, 57), block_bytes=8, weakness=_EQUAL_BLOCKS),
        Scheme("3des-ecb", "ecb", 24, _DES3, block_bytes=8, weakness=_EQUAL_BLOCKS),
        Scheme("aes-cfb", "cfb", 32, _AES, 16, (16,)),
        Scheme("aes-ctr", "ctr", 32, _AES, 16, (8, 12, 16)),
        Scheme("aes-cbc", "cbc", 32, _AES, 16, (16,), block_bytes=16),
        Scheme("3des-cbc", "cbc", 24, _DES3, 8, (8,), block_bytes=8, weakness=_SMALL_BLOCKS),
        Scheme("cast-cbc", "cbc", 16, range(5, 17), 8, (8,), block_bytes=8, weakness=_SMALL_BLOCKS),
        Scheme("aes-gcm", "aead", 32, _AES, 12, _ANY_NONCE, 16, _LONG_TAGS),
        Scheme("aes-eax", "aead", 32, _AES, 16, _ANY_NONCE, 16, _LONG_TAGS),
        Scheme("aes-siv", "aead", 64, (32, 48, 64), 16, range(1025), 16, (16,)),
        Scheme("aes-ocb", "aead", 32, _AES, 12, range(1, 16), 16, range(8, 17)),
        Scheme("aes-ccm", "aead", 32, _AES, 12, range(7, 14), 16, range(8, 17, 2)),
    )
}
"""The paper's seventeen, which `encrypt` writes and the studies compare."""

IMPORT_SCHEMES: dict[str, Scheme] = SCHEMES | {
    scheme.name: scheme
    for scheme in (
        Scheme("aes-cfb8", "cfb", 32, _AES, 16, (16,)),
        Scheme("fernet", "aead", 32, (32,), 16, (16,), 32, (32,), block_bytes=16),
        Scheme("chacha20-poly1305", "aead", 32, (32,), 12, (8, 12), 16, (16,)),
        Scheme("xchacha20-poly1305", "aead", 32, (32,), 24, (24,), 16, (16,)),
    )
}
"""Every scheme that an imported envelope may have."""


def get_scheme(name: str, *, imported: bool = False) -> Scheme:
    schemes = IMPORT_SCHEMES if imported else SCHEMES
    if name in schemes:
        return schemes[name]
    only_imported = name in IMPORT_SCHEMES
    cause = f"{name} is for import only" if only_imported else f"There is no scheme {name[:40]!r}"
    raise UsageError(f"{cause}. Choose from {', '.join(schemes)}.")


def describe_sizes(sizes: Collection[int]) -> str:
    """Such as "16, 24 or 32" or "5 to 256"."""
    *others, last = sizes
    if len(others) > 2 and last - others[0] == len(others):
        return f"{others[0]} to {last}"
    return f"{', '.join(map(str, others))} or {last}" if others else str(last)
