"""A rehearsal of erasure, in a vault that lasts for one call."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from stealth_model.crypto import Key
from stealth_model.vault.entries import Entry
from stealth_model.vault.storage import RECORDS_FILE
from stealth_model.vault.vault import Vault


def opened_after_shredding(entries: Sequence[Entry], subjects: Sequence[str]) -> list[Entry]:
    """What a copy of the records from before a shred yields, given today's key store and key."""
    with TemporaryDirectory() as folder:
        records, earlier = Path(folder, RECORDS_FILE), Path(folder, "earlier.db")
        vault = Vault.open_or_create(folder, Key.generate(), space="", dim=len(entries[0].vector))
        vault.add(entries)
        shutil.copy(records, earlier)
        vault.shred(*subjects)
        earlier.replace(records)
        return list(vault.entries())
