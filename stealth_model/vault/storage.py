"""The two SQLite files: sealed records, and the store of wrapped keys.

Every writer locks the key store first, so writers take turns and cannot deadlock.
"""

import os
import sqlite3
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from stealth_model._io import StrPath, check_version
from stealth_model.errors import StealthError

VERSION = 1
RECORDS_FILE = "records.db"
KEYS_FILE = "keys.db"

Row = tuple[bytes, bytes, bytes]

_WAIT_SECONDS = 60
_PAGE_ROWS = 4096


@dataclass(frozen=True)
class Kind:
    name: str
    application_id: int
    schema: tuple[str, ...]
    if_missing: str


KEYS = Kind(
    "key store",
    int.from_bytes(b"StVK"),
    (
        "CREATE TABLE vault (id TEXT, space TEXT, dim INTEGER, key_check BLOB)",
        "CREATE TABLE subjects (tag BLOB PRIMARY KEY, handle BLOB NOT NULL, wrapped BLOB NOT NULL)",
    ),
    "If the vault's folder was moved or copied, take its key store along, or name it with "
    "`key_store`. If it is lost, restore it: no record opens without it.",
)
RECORDS = Kind(
    "records file",
    int.from_bytes(b"StVR"),
    (
        "CREATE TABLE vault (id TEXT)",
        "CREATE TABLE records "
        "(handle BLOB NOT NULL, tag BLOB NOT NULL, sealed BLOB NOT NULL, UNIQUE (handle, tag))",
    ),
    "Check the folder, or restore the file. A new vault needs a name that no key store has.",
)


@dataclass(frozen=True)
class Store:
    path: Path
    kind: Kind

    def touch(self) -> None:
        """SQLite would make the file readable by all. Its journal takes the file's mode."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            if not self.path.is_file():
                raise StealthError(
                    f"Cannot write {self.path}: {error.strerror}. Choose another place."
                ) from None

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Commits if the block ends well. After a kill, the next user of the file rolls back."""
        if not self.path.is_file():
            raise self.missing()
        address = f"{self.path.resolve().as_uri()}?mode=rw"
        try:
            database = sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)
            with closing(database):
                # A write-ahead log, or a journal that is kept, would hold on to old pages.
                database.execute("PRAGMA journal_mode = DELETE")
                database.execute("PRAGMA secure_delete = ON")
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("PRAGMA temp_store = MEMORY")
                database.execute("PRAGMA trusted_schema = OFF")
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._check_format(database)
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def initialise(self, database: sqlite3.Connection, *identity: object) -> None:
        for statement in self.kind.schema:
            database.execute(statement)
        database.execute(f"INSERT INTO vault VALUES ({','.join('?' * len(identity))})", identity)
        database.execute(f"PRAGMA application_id = {self.kind.application_id}")
        database.execute(f"PRAGMA user_version = {VERSION}")

    def missing(self) -> StealthError:
        kind = self.kind
        return StealthError(f"There is no vault {kind.name} at {self.path}. {kind.if_missing}")

    def _check_format(self, database: sqlite3.Connection) -> None:
        if is_blank(database):
            return
        if database.execute("PRAGMA application_id").fetchone()[0] != self.kind.application_id:
            raise StealthError(f"{self.path} is not a vault's {self.kind.name}. Check the path.")
        check_version(
            database.execute("PRAGMA user_version").fetchone()[0], VERSION, str(self.path)
        )

    def _explained(self, error: sqlite3.Error) -> StealthError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return StealthError(f"Another process has held {self.path} for a minute. Try again.")
        return StealthError(
            f"Cannot use {self.path}: {str(error).splitlines()[0][:100]}. Check the path, its "
            "permissions and the free space, or restore the file."
        )


def is_blank(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def subject_rows(keys: sqlite3.Connection, tag: bytes | None = None) -> list[Row]:
    query = f"SELECT {_blobs('tag', 'handle', 'wrapped')} FROM subjects"
    if tag is None:
        return keys.execute(query).fetchall()
    return keys.execute(f"{query} WHERE tag = ?", (tag,)).fetchall()


def add_subject_rows(keys: sqlite3.Connection, rows: Iterable[Row]) -> None:
    keys.executemany("INSERT INTO subjects VALUES (?, ?, ?)", rows)


def rewrite_subject_rows(keys: sqlite3.Connection, rows: Iterable[Row]) -> None:
    """Zero every page of the table, and then write `rows`.

    Deleting one row zeroes it where it is now, but SQLite moves rows between pages and can leave
    copies in the gaps. VACUUM would clear those too, but not in the same transaction.
    """
    keys.execute("DELETE FROM subjects")
    add_subject_rows(keys, rows)


def sealed_record(records: sqlite3.Connection, handle: bytes, tag: bytes) -> bytes | None:
    query = f"SELECT {_blobs('sealed')} FROM records WHERE handle = ? AND tag = ?"
    row = records.execute(query, (handle, tag)).fetchone()
    return row[0] if row else None


def put_record(records: sqlite3.Connection, row: Row) -> None:
    records.execute(
        "INSERT INTO records VALUES (?, ?, ?) "
        "ON CONFLICT (handle, tag) DO UPDATE SET sealed = excluded.sealed",
        row,
    )


def record_pages(store: Store, handle: bytes | None = None) -> Iterator[list[Row]]:
    """Handle, tag and sealed content. The file is free between pages, so writers need not wait."""
    only, arguments = ("", ()) if handle is None else ("WHERE handle = ?", (handle,))
    with store.transaction() as records:
        found = records.execute(f"SELECT rowid FROM records {only} ORDER BY rowid", arguments)
        numbers = array("q", (number for (number,) in found))
    for start in range(0, len(numbers), _PAGE_ROWS):
        wanted = ",".join(map(str, numbers[start : start + _PAGE_ROWS]))
        query = f"SELECT {_blobs('handle', 'tag', 'sealed')} FROM records WHERE rowid IN ({wanted})"
        with store.transaction() as records:
            page = records.execute(f"{query} ORDER BY rowid").fetchall()
        yield [row for row in page if handle in (None, row[0])]  # a number can be used again


def sealed_records(folder: StrPath) -> Iterator[bytes]:
    """What a thief of the records file has: each nonce, ciphertext and tag, oldest first."""
    for page in record_pages(Store(Path(folder) / RECORDS_FILE, RECORDS)):
        yield from (sealed for _, _, sealed in page)


def _blobs(*columns: str) -> str:
    """A damaged file can hold any type in any column."""
    return ", ".join(f"CAST(ifnull({column}, '') AS BLOB)" for column in columns)
