"""Faults that show in a file of envelopes to someone who has no key and no plaintext."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass, field
from hashlib import blake2b
from typing import Any, Literal

from stealth_model.crypto import IMPORT_SCHEMES, BadEnvelope, Envelope
from stealth_model.errors import StealthError

Severity = Literal["high", "medium", "low"]

MAX_ENVELOPES = 5_000_000

_LISTED = 10
_TELLING_BYTES = 8  # shorter ciphertexts can be equal by chance
_AGAIN = "Encrypt the texts again with `stealth encrypt`"
_CHECKS: dict[str, tuple[Severity, str, str]] = {
    "repeated-nonce": (
        "high",
        "Different ciphertexts share a nonce or salt, or a key of a stream cipher that has no "
        "nonce. That can give away the XOR of their texts, or let tags be forged.",
        f"{_AGAIN}, and retire the key.",
    ),
    "duplicate-ciphertext": (
        "medium",
        "Equal ciphertexts show equal texts. They are copies, or the encryption is deterministic.",
        f"Remove the copies. Otherwise: {_AGAIN.lower()}.",
    ),
    "equal-blocks": (
        "high",
        "ECB blocks repeat, which shows where texts do.",
        f"{_AGAIN} and `--scheme aes-gcm`.",
    ),
    "weak-scheme": ("high", "The scheme is broken.", f"{_AGAIN} and `--scheme aes-gcm`."),
    "unauthenticated-scheme": (
        "medium",
        "The scheme does not detect tampering.",
        f"{_AGAIN} and `--scheme aes-gcm`.",
    ),
    "revealing-length": (
        "low",
        "Without padding, a ciphertext shows its text's length, which narrows it down in a corpus.",
        f"{_AGAIN}, which pads unless it is given `--no-pad`.",
    ),
    "unreadable": ("low", "These lines are not envelopes.", "Copy or encrypt them again."),
}


@dataclass(frozen=True)
class Check:
    """`count` envelopes have the fault, and `positions` are the first few, counted from 1.

    Their `ids` are None where they are sealed.
    """

    check: str
    severity: Severity
    count: int
    positions: list[int]
    ids: list[str | None]
    cause: str
    remedy: str
    details: dict[str, int]


@dataclass(frozen=True)
class EnvelopeAudit:
    envelopes: int
    checks: list[Check]

    @property
    def problems(self) -> list[Check]:
        return [check for check in self.checks if check.count]

    def to_dict(self) -> dict[str, Any]:
        rows = [asdict(check) for check in self.checks]
        head = {"format": "stealth-audit", "version": 1}
        return head | {"settings": {"envelopes": self.envelopes}, "rows": rows}


@dataclass
class _Repeats:
    """Finds the envelopes that share a value. Only a short hash of each value is kept."""

    found: set[int]
    _first: dict[bytes, tuple[int, bytes | None]] = field(default_factory=dict)

    def see(self, row: int, value: Hashable, *, unless_same: bytes | None = None) -> None:
        """A repeat is forgiven if its `unless_same` is that of the value's first holder."""
        digest, mark = _digest(value), unless_same and _digest(unless_same)
        if digest not in self._first:
            self._first[digest] = row, mark
            return
        first, first_mark = self._first[digest]
        if mark is None or mark != first_mark:
            self.found |= {first, row}


def audit_envelopes(envelopes: Iterable[Envelope | BadEnvelope]) -> EnvelopeAudit:
    """Imported envelopes of one scheme are taken to share a key, unless their key ids differ."""
    rows: dict[str, set[int]] = {name: set() for name in _CHECKS}
    nonces, ciphertexts, blocks = (
        _Repeats(rows[name]) for name in ("repeated-nonce", "duplicate-ciphertext", "equal-blocks")
    )
    ids: list[str | None] = []
    schemes: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by the check that they fail
    lengths: Counter[int] = Counter()
    for row, envelope in enumerate(envelopes):
        if row == MAX_ENVELOPES:
            raise StealthError(f"An audit reads at most {row:,} envelopes. Split the file by key.")
        ids.append(envelope.id)
        if isinstance(envelope, BadEnvelope):
            rows["unreadable"].add(row)
            continue
        scheme = IMPORT_SCHEMES[envelope.scheme]
        if not scheme.authenticated:
            check = "weak-scheme" if scheme.broken else "unauthenticated-scheme"
            rows[check].add(row)
            schemes[check][scheme.name] += 1
        if not envelope.padded:
            rows["revealing-length"].add(row)
            lengths[len(envelope.variants[0].ciphertext)] += 1
        _look_for_repeats(row, envelope, nonces, ciphertexts, blocks)
    if len(rows["unreadable"]) == len(ids):
        raise StealthError("There is no envelope to audit. Give a file from `stealth encrypt`.")

    details = {check: dict(counts) for check, counts in schemes.items()}
    details["revealing-length"] = {
        "distinct_lengths": len(lengths),
        "alone_in_their_length": sum(count == 1 for count in lengths.values()),
    }
    checks = []
    for name, (severity, cause, remedy) in _CHECKS.items():
        first, more = sorted(rows[name])[:_LISTED], details.get(name, {})
        listed = [row + 1 for row in first], [ids[row] for row in first]
        checks.append(Check(name, severity, len(rows[name]), *listed, cause, remedy, more))
    return EnvelopeAudit(len(ids), checks)


def _look_for_repeats(
    row: int, envelope: Envelope, nonces: _Repeats, ciphertexts: _Repeats, blocks: _Repeats
) -> None:
    scheme = IMPORT_SCHEMES[envelope.scheme]
    for number, variant in enumerate(envelope.variants):
        sealed = variant.ciphertext + variant.tag
        key = scheme.name, envelope.key_id, envelope.salt, number
        if len(sealed) >= _TELLING_BYTES:
            ciphertexts.see(row, sealed)
        # Our own nonces are random, so a repeat means a broken generator even under another key.
        if variant.nonce:
            nonces.see(row, (scheme.name, envelope.key_id, variant.nonce), unless_same=sealed)
        if envelope.salt or (scheme.family == "stream" and not variant.nonce):
            nonces.see(row, key, unless_same=sealed)
        if scheme.family == "ecb":
            for start in range(0, len(sealed), scheme.block_bytes):
                blocks.see(row, (key, sealed[start : start + scheme.block_bytes]))


def _digest(value: Hashable) -> bytes:
    return blake2b(ascii(value).encode(), digest_size=12).digest()
