"""Schemes, keys, envelopes and keystreams. Importing this loads neither torch nor NumPy."""

from stealth_model.crypto.ciphers import DAMAGED, Variant
from stealth_model.crypto.encryption import encrypt, encrypt_records
from stealth_model.crypto.envelope import MAX_VARIANTS, BadEnvelope, Envelope
from stealth_model.crypto.foreign_keys import read_keyring, read_raw_key
from stealth_model.crypto.import_settings import ImportSettings
from stealth_model.crypto.importing import import_envelopes
from stealth_model.crypto.keys import AnyKey, Key, Keyring, RawKey, load_key, parse_key
from stealth_model.crypto.padding import MAX_TEXT_BYTES, PAD_BYTE, padded_size
from stealth_model.crypto.schemes import DEFAULT_SCHEME, IMPORT_SCHEMES, SCHEMES, Scheme, get_scheme
from stealth_model.crypto.sealed_ids import open_id
from stealth_model.crypto.streams import read_envelopes, write_envelopes
from stealth_model.crypto.unlocking import Keyed, Unlocked, unlock

__all__ = [
    "DAMAGED",
    "DEFAULT_SCHEME",
    "IMPORT_SCHEMES",
    "MAX_TEXT_BYTES",
    "MAX_VARIANTS",
    "PAD_BYTE",
    "SCHEMES",
    "AnyKey",
    "BadEnvelope",
    "Envelope",
    "ImportSettings",
    "Key",
    "Keyed",
    "Keyring",
    "RawKey",
    "Scheme",
    "Unlocked",
    "Variant",
    "encrypt",
    "encrypt_records",
    "get_scheme",
    "import_envelopes",
    "load_key",
    "open_id",
    "padded_size",
    "parse_key",
    "read_envelopes",
    "read_keyring",
    "read_raw_key",
    "unlock",
    "write_envelopes",
]
