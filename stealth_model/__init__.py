"""Map encrypted text to the nearest entry of a public corpus.

    import stealth_model as stealth

    key = stealth.Key.generate()
    envelope = stealth.encrypt("high blood pressure", key)
    [result] = stealth.Reconstructor("icd10").reconstruct([envelope], key)
    print(result.status, result.text)

Names load on first use, so code that only encrypts never imports torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from stealth_model.extras import needing

if TYPE_CHECKING:
    from stealth_model.crypto import (
        Envelope,
        Key,
        encrypt,
        load_key,
        read_envelopes,
        write_envelopes,
    )
    from stealth_model.data import Record
    from stealth_model.errors import StealthError
    from stealth_model.pipeline import Candidate, Reconstructor, Result
    from stealth_model.retrieval import Index
    from stealth_model.service import Client

__version__ = "0.1.0"

__all__ = [
    "Candidate",
    "Client",
    "Envelope",
    "Index",
    "Key",
    "Reconstructor",
    "Record",
    "Result",
    "StealthError",
    "encrypt",
    "load_key",
    "read_envelopes",
    "write_envelopes",
]

_HOMES = {
    "crypto": ("Envelope", "Key", "encrypt", "load_key", "read_envelopes", "write_envelopes"),
    "data": ("Record",),
    "errors": ("StealthError",),
    "answers.results": ("Candidate", "Result"),
    "pipeline": ("Reconstructor",),
    "retrieval": ("Index",),
    "service": ("Client",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            with needing("reconstruct", f"{__name__}.{name}"):
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
