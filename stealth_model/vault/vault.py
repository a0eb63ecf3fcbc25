"""The vault: add, search, shred and rotate, on plain vectors."""

import secrets
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hmac import compare_digest
from pathlib import Path

import numpy as np

from stealth_model._io import StrPath
from stealth_model.crypto import AnyKey, Key
from stealth_model.crypto.envelope import is_valid_id
from stealth_model.errors import StealthError, UsageError
from stealth_model.vault import places, storage
from stealth_model.vault.entries import Entry, Neighbour, subject_name, unit_rows
from stealth_model.vault.nearest import nearest
from stealth_model.vault.sealing import Identity, SubjectKey, VaultKey
from stealth_model.vault.storage import Store

NOT_SHREDDED = (
    "Shredding does not cover envelopes, files from `stealth embed`, results or backups of the "
    "key store. To void those backups, rotate the vault's key and destroy the old one."
)

OnDamage = Callable[[str], None]

_DAMAGED_KEY = "A subject's key in the key store is damaged. Restore the key store."
_DAMAGED_RECORD = (
    "A sealed record is damaged or was moved. Restore it, or add it with `replace=True`."
)
# Batching and hardware change an embedding's last digits.
_SAME_VECTOR = 0.9999


def refuse(message: str) -> None:
    raise StealthError(message)


class Vault:
    """It holds no file open, so threads and processes can share a folder."""

    def __init__(self, folder: StrPath, key: AnyKey, *, key_store: StrPath | None = None) -> None:
        """Open an existing vault. Its key store is `key_store`, or else `<folder>.keys.db`."""
        self._keys, self._records = places.stores(folder, key_store)
        with self._keys.transaction() as keys, self._records.transaction() as records:
            for store, database in ((self._keys, keys), (self._records, records)):
                if storage.is_blank(database):
                    raise store.missing()
            self._identity = _identity(keys)
            if records.execute("SELECT id FROM vault").fetchall() != [(self._identity.vault_id,)]:
                raise StealthError(f"{self._keys.path} is another vault's. Check `key_store`.")
            self._key = VaultKey(self._identity, _master(key))
            self._check_key(keys)

    @classmethod
    def open_or_create(
        cls, folder: StrPath, key: AnyKey, *, space: str, dim: int, key_store: StrPath | None = None
    ) -> "Vault":
        """`space` is the fingerprint of the embedding space that the vectors are in."""
        keys, records = places.stores(folder, key_store)
        if not keys.path.exists() and not records.path.exists():
            places.check_new_key_store(keys.path, folder, chosen=bool(key_store))
        _create(keys, records, _master(key), space, dim)
        vault = cls(folder, key, key_store=key_store)
        vault.require_space(space, dim)
        return vault

    @property
    def key_store(self) -> Path:
        """The file of subject keys. If it is lost, so is the whole vault."""
        return self._keys.path

    def require_space(self, space: str, dim: int) -> None:
        if (space, dim) != (self._identity.space, self._identity.dim):
            raise StealthError(
                "The vault holds vectors of another embedding space. "
                "Give the `index` or `reference` with which it was filled."
            )

    def subjects(self) -> list[str]:
        return sorted(key.name for key in self._subject_keys(None, refuse).values())

    def add(self, entries: Iterable[Entry], *, replace: bool = False) -> list[int]:
        """Seal the entries in one transaction, and return the positions of those that it refused.

        Without `replace`, an entry is refused if its subject and id already hold another vector.
        Adding the same vector again changes nothing, so an interrupted job can be run again.
        """
        checked = [self._checked(entry) for entry in entries]
        names = {entry.subject for entry in checked}
        while True:
            with self._key_store(write=True) as keys:
                found = {name: self._subject_key(keys, name) for name in names}
                known = {name: key for name, key in found.items() if key}
                if len(known) == len(names):
                    return self._write(checked, known, replace)
                # New keys reach the disk first, so no record is ever without its key.
                new = (SubjectKey.generate(self._identity, name) for name in names - set(known))
                storage.add_subject_rows(keys, map(self._key.wrap, new))

    def entries(
        self, subject: str | None = None, *, on_damage: OnDamage = refuse
    ) -> Iterator[Entry]:
        """Open every record that still has a key. If `on_damage` returns, its record is skipped."""
        keys = self._subject_keys(subject, on_damage)
        if not keys:
            return
        handle = None if subject is None else next(iter(keys))
        for page in storage.record_pages(self._records, handle):
            for owner, tag, sealed in page:
                if owner not in keys:
                    continue
                if entry := keys[owner].open(tag, sealed):
                    yield entry
                else:
                    on_damage(_DAMAGED_RECORD)

    def search(
        self,
        queries: np.ndarray,
        k: int = 5,
        *,
        subject: str | None = None,
        on_damage: OnDamage = refuse,
    ) -> list[list[Neighbour]]:
        """For each of `queries` [n, dim], the `k` records of highest cosine, best first."""
        if k < 1:
            raise UsageError(f"A search cannot return {k} records. Ask for 1 or more.")
        queries = unit_rows(np.asarray(queries), self._identity.dim)
        return nearest(queries, self.entries(subject, on_damage=on_damage), k)

    def shred(self, *subjects: str) -> dict[str, int]:
        """Destroy the subjects' keys and delete their records. See `NOT_SHREDDED`.

        Returns how many records each had. A subject that the vault lacks is left out.
        """
        doomed = {subject: self._key.tag(subject_name(subject)) for subject in subjects}
        tags = set(doomed.values())
        with self._key_store(write=True) as keys:
            rows = storage.subject_rows(keys)
            # The key goes last, so that after a kill the subject is still there to shred again.
            with self._records.transaction(write=True) as records:
                counts = {
                    tag: records.execute("DELETE FROM records WHERE handle = ?", (handle,)).rowcount
                    for tag, handle, _ in rows
                    if tag in tags
                }
            if counts:
                storage.rewrite_subject_rows(keys, (row for row in rows if row[0] not in tags))
        return {subject: counts[tag] for subject, tag in doomed.items() if tag in counts}

    def rotate(self, new_key: AnyKey) -> int:
        """Wrap every subject's key under `new_key`, and return their number. Records stay put."""
        successor = VaultKey(self._identity, _master(new_key))
        if compare_digest(successor.check, self._key.check):
            raise UsageError("The new key is the present one. Make another with `stealth keygen`.")
        with self._key_store(write=True) as keys:
            rows = [successor.wrap(self._unwrap(row)) for row in storage.subject_rows(keys)]
            storage.rewrite_subject_rows(keys, rows)
            keys.execute("UPDATE vault SET key_check = ?", (successor.check,))
        self._key = successor
        return len(rows)

    @contextmanager
    def _key_store(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._keys.transaction(write=write) as keys:
            self._check_key(keys)  # each time, since another process may have rotated it
            yield keys

    def _check_key(self, keys: sqlite3.Connection) -> None:
        (stored,) = keys.execute("SELECT key_check FROM vault").fetchone()
        if not isinstance(stored, bytes) or not compare_digest(stored, self._key.check):
            raise StealthError("Wrong key for this vault. If it was rotated, use the new key.")

    def _unwrap(self, row: storage.Row) -> SubjectKey:
        if (key := self._key.unwrap(*row)) is None:
            raise StealthError(_DAMAGED_KEY)
        return key

    def _subject_key(self, keys: sqlite3.Connection, name: str) -> SubjectKey | None:
        rows = storage.subject_rows(keys, self._key.tag(name))
        return self._unwrap(rows[0]) if rows else None

    def _subject_keys(self, only: str | None, on_damage: OnDamage) -> dict[bytes, SubjectKey]:
        tag = None if only is None else self._key.tag(subject_name(only))
        with self._key_store() as keys:
            rows = storage.subject_rows(keys, tag)
        unwrapped = [self._key.unwrap(*row) for row in rows]
        for _ in range(unwrapped.count(None)):
            on_damage(_DAMAGED_KEY)
        return {key.handle: key for key in unwrapped if key}

    def _checked(self, entry: Entry) -> Entry:
        if not is_valid_id(entry.id):
            raise StealthError("A record's id is not a short text. Choose another.")
        (vector,) = unit_rows(np.asarray(entry.vector)[None], self._identity.dim)
        return Entry(subject_name(entry.subject), entry.id, vector)

    def _write(self, entries: list[Entry], keys: dict[str, SubjectKey], replace: bool) -> list[int]:
        refused = []
        with self._records.transaction(write=True) as records:
            for position, entry in enumerate(entries):
                key = keys[entry.subject]
                tag = key.tag(entry.id)
                sealed = None if replace else storage.sealed_record(records, key.handle, tag)
                if sealed is None:
                    storage.put_record(records, (key.handle, tag, key.seal(entry.id, entry.vector)))
                elif not (old := key.open(tag, sealed)) or old.vector @ entry.vector < _SAME_VECTOR:
                    refused.append(position)
        return refused


def _master(key: AnyKey) -> Key:
    if not isinstance(key, Key):
        raise StealthError("A vault's key is a master key. Make one with `stealth keygen`.")
    return key


def _identity(keys: sqlite3.Connection) -> Identity:
    match keys.execute("SELECT id, space, dim FROM vault").fetchall():
        case [(str(vault_id), str(space), int(dim))]:
            return Identity(vault_id, space, dim)
    raise StealthError("The vault's key store is damaged. Restore it.")


def _create(key_store: Store, record_store: Store, key: Key, space: str, dim: int) -> None:
    """Make whichever file is missing, unless the other shows that it was lost."""
    if record_store.path.is_file() and not key_store.path.is_file():
        raise key_store.missing()
    key_store.touch()
    with key_store.transaction(write=True) as keys:
        if storage.is_blank(keys):
            if record_store.path.is_file():
                raise key_store.missing()
            identity = Identity(secrets.token_hex(16), space, dim)
            key_store.initialise(keys, identity.vault_id, space, dim, VaultKey(identity, key).check)
    with key_store.transaction(write=True) as keys:
        if keys.execute("SELECT 1 FROM subjects").fetchone():
            return
        record_store.touch()
        with record_store.transaction(write=True) as records:
            if storage.is_blank(records):
                record_store.initialise(records, _identity(keys).vault_id)
