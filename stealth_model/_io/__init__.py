"""Atomic writes, locks, versioned JSON and caches. Everything else builds on these."""

from stealth_model._io.atomic import (
    KEY_FILE_KINDS,
    StrPath,
    atomic_write,
    refuse_key_file,
    unwritable,
    write_bytes,
    write_text,
)
from stealth_model._io.cache import ContentCache, digest, resumable, resumable_file
from stealth_model._io.documents import (
    check_version,
    read_json,
    read_versioned,
    unreadable,
    write_json,
    write_versioned,
)
from stealth_model._io.locks import exclusive

__all__ = [
    "KEY_FILE_KINDS",
    "ContentCache",
    "StrPath",
    "atomic_write",
    "check_version",
    "digest",
    "exclusive",
    "read_json",
    "read_versioned",
    "refuse_key_file",
    "resumable",
    "resumable_file",
    "unreadable",
    "unwritable",
    "write_bytes",
    "write_json",
    "write_text",
    "write_versioned",
]
