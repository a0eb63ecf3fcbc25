"""Sealing, searching, shredding and rotating, on plain vectors."""

import shutil
import sqlite3
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from stealth_model.crypto import Key, RawKey
from stealth_model.errors import StealthError, UsageError
from stealth_model.vault import Entry, Vault, nearest, sealed_records, storage
from tests.vault.conftest import files, key_store


def sql(path, statement, *arguments):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement, arguments).fetchall()


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in files(folder))


def wrapped_keys(folder):
    return {wrapped for (wrapped,) in sql(key_store(folder), "SELECT wrapped FROM subjects")}


def has_trace(content, wrapped):
    """The nonce and the encrypted key are a wrapped key's first 44 bytes."""
    return any(wrapped[start : start + 8] in content for start in range(0, 40, 8))


def ids(vault, subject=None):
    return [entry.id for entry in vault.entries(subject)]


def test_search_is_exact_across_pages_and_blocks(vault, entries, monkeypatch):
    monkeypatch.setattr(storage, "_PAGE_ROWS", 100)
    monkeypatch.setattr(nearest, "_BLOCK", 64)
    queries = np.random.default_rng(1).normal(size=(5, 16))
    cosines = queries @ np.stack([entry.vector for entry in entries]).T
    cosines /= np.linalg.norm(queries, axis=1, keepdims=True)
    for found, row in zip(vault.search(queries, 7), cosines, strict=True):
        best = np.argsort(-row)[:7]
        assert [(n.subject, n.id) for n in found] == [
            (entries[i].subject, entries[i].id) for i in best
        ]
        assert [n.score for n in found] == pytest.approx(row[best], abs=1e-5)
    (found,) = vault.search(queries[:1], 99, subject="patient-1")
    assert sorted(n.id for n in found) == ["note-1", "note-151", "note-301"]


def test_of_equal_records_the_oldest_win_and_no_query_finds_nothing(vault, monkeypatch):
    monkeypatch.setattr(nearest, "_BLOCK", 64)
    vault.add(Entry("copies", str(n), np.eye(16)[0]) for n in range(100))
    (found,) = vault.search(np.eye(16)[:1], 3)
    assert [n.id for n in found] == ["0", "1", "2"]
    assert vault.search(np.empty((0, 16))) == []
    assert vault.search(np.eye(16)[:1], subject="nobody") == [[]]


def test_the_files_show_no_name_id_or_vector(vault, folder, entries):
    content = all_bytes(folder)
    assert b"patient-" not in content
    assert b"note-" not in content
    assert not any(entry.vector.tobytes()[:8] in content for entry in vault.entries())
    assert len({len(sealed) for sealed in sealed_records(folder)}) == 1
    assert sys.platform == "win32" or {p.stat().st_mode & 0o777 for p in files(folder)} == {0o600}


def test_adding_again_changes_nothing_and_overwriting_must_be_asked_for(vault, folder, entries):
    before = list(sealed_records(folder))
    other = Entry("patient-0", "note-0", entries[1].vector)
    assert vault.add([entries[5], other, entries[6]]) == [1]
    assert list(sealed_records(folder)) == before
    assert vault.add([other], replace=True) == []
    assert next(vault.entries("patient-0")).vector == pytest.approx(other.vector)
    assert len(ids(vault)) == 450


def test_after_a_shred_an_earlier_copy_of_the_records_yields_nothing(vault, folder, vault_key):
    earlier = shutil.copytree(folder, folder.with_name("earlier"))
    backup = shutil.copy(key_store(folder), folder.with_name("backup"))
    assert vault.shred("patient-7", "nobody") == {"patient-7": 3}
    assert len(list(sealed_records(folder))) == 447
    vault.add([Entry("patient-7", "returned", np.ones(16))])

    restored = Vault(earlier, vault_key, key_store=key_store(folder))
    assert ids(restored, "patient-7") == []
    assert len(ids(restored)) == 447
    # The control, and the limit that the command states: a backup of the key store still works.
    assert len(ids(Vault(earlier, vault_key, key_store=backup), "patient-7")) == 3


def test_a_backup_of_the_folder_alone_opens_nothing_and_is_told_what_it_lacks(
    vault, folder, vault_key
):
    assert vault.key_store == key_store(folder)
    copy = shutil.copytree(folder, folder.with_name("copy"))
    assert [path.name for path in copy.iterdir()] == ["records.db"]
    for use in (Vault, partial(Vault.open_or_create, space="test-space", dim=16)):
        with pytest.raises(StealthError, match=r"copy\.keys\.db\. If .* moved or copied"):
            use(copy, vault_key)
    shutil.copy(key_store(folder), key_store(copy))
    Vault(copy, vault_key).shred("patient-7")
    assert (len(ids(Vault(copy, vault_key))), len(ids(vault))) == (447, 450)


def test_every_name_of_the_folder_finds_its_key_store(vault, folder, vault_key, monkeypatch):
    monkeypatch.chdir(folder)
    for name in (".", f"{folder}/", folder / ".." / folder.name):
        assert Vault(name, vault_key).key_store == vault.key_store


def test_a_new_key_store_is_not_put_in_the_folder_or_beside_a_volume(
    folder, vault_key, monkeypatch
):
    create = partial(Vault.open_or_create, folder, vault_key, space="s", dim=4)
    with pytest.raises(UsageError, match="undoes a shred"):
        create(key_store=folder / "deep" / "keys.db")
    monkeypatch.setattr("os.path.ismount", lambda path: path == folder)
    with pytest.raises(UsageError, match="mounted volume"):
        create()
    assert not any(folder.parent.iterdir())
    assert create(key_store=folder.with_name("chosen")).key_store.is_file()


def test_no_file_keeps_a_shredded_key_or_record(vault, folder):
    for number in range(0, 150, 13):
        keys, records = wrapped_keys(folder), set(sealed_records(folder))
        before = all_bytes(folder)
        vault.shred(f"patient-{number}")
        gone = (keys - wrapped_keys(folder)) | (records - set(sealed_records(folder)))
        assert len(gone) == 4
        assert all(has_trace(before, sealed) for sealed in gone)
        assert not any(has_trace(all_bytes(folder), sealed) for sealed in gone)
    assert files(folder) == [folder / "records.db", key_store(folder)]


def test_a_write_ahead_log_that_another_program_turned_on_is_turned_off(vault, folder):
    assert sql(key_store(folder), "PRAGMA journal_mode = WAL") == [("wal",)]
    vault.shred("patient-70")
    assert sql(key_store(folder), "PRAGMA journal_mode") == [("delete",)]


def test_lookalike_spellings_are_one_subject(vault):
    vault.add([Entry("Zoe\u0308 ", "a", np.ones(16)), Entry("Zoë", "b", np.ones(16))])
    assert vault.shred("Zoë") == {"Zoë": 2}


def test_rotation_touches_no_record_and_leaves_no_old_key(vault, folder, vault_key):
    records, keys, before = (folder / "records.db").read_bytes(), wrapped_keys(folder), ids(vault)
    stale, new_key = Vault(folder, vault_key), Key.generate()
    assert vault.rotate(new_key) == 150
    assert (folder / "records.db").read_bytes() == records
    assert not any(has_trace(all_bytes(folder), wrapped) for wrapped in keys)
    assert ids(Vault(folder, new_key)) == ids(vault) == before
    for use in (
        lambda: Vault(folder, vault_key),
        lambda: stale.add([Entry("late", "1", np.ones(16))]),
        lambda: stale.shred("patient-1"),
    ):
        with pytest.raises(StealthError, match="Wrong key"):
            use()
    with pytest.raises(UsageError, match="present one"):
        vault.rotate(new_key)


@pytest.mark.parametrize(
    "change",
    [
        "SET sealed = (SELECT sealed FROM records WHERE rowid = 151)",
        "SET handle = (SELECT handle FROM records WHERE rowid = 2)",
        "SET sealed = substr(sealed, 1, 5)",
        "SET sealed = 7",
    ],
)
def test_a_moved_or_damaged_record_is_reported_and_the_rest_still_open(vault, folder, change):
    sql(folder / "records.db", f"UPDATE records {change} WHERE rowid = 1")
    with pytest.raises(StealthError, match="damaged or was moved"):
        ids(vault)
    reports = []
    assert len(list(vault.entries(on_damage=reports.append))) == 449
    assert len(reports) == 1


def test_a_damaged_key_stops_a_rotation_but_can_be_shredded(vault, folder):
    sql(key_store(folder), "UPDATE subjects SET wrapped = x'00'")
    with pytest.raises(StealthError, match="key in the key store is damaged"):
        vault.rotate(Key.generate())
    assert vault.shred("patient-1") == {"patient-1": 3}


def test_the_embedding_space_is_bound(vault, folder, vault_key):
    with pytest.raises(StealthError, match="another embedding space"):
        Vault.open_or_create(folder, vault_key, space="other", dim=16)
    sql(key_store(folder), "UPDATE vault SET space = 'other'")
    with pytest.raises(StealthError, match="Wrong key"):
        Vault.open_or_create(folder, vault_key, space="other", dim=16)


@pytest.mark.parametrize("lost", ["keys", "records"])
def test_a_lost_file_is_not_replaced_by_an_empty_one(vault, folder, vault_key, lost):
    path = key_store(folder) if lost == "keys" else folder / "records.db"
    path.unlink()
    with pytest.raises(StealthError, match="There is no vault"):
        Vault.open_or_create(folder, vault_key, space="test-space", dim=16)
    assert not path.exists()


def test_the_wrong_files_are_named(vault, folder, vault_key, tmp_path):
    apart = tmp_path / "elsewhere" / "store"
    Vault.open_or_create(tmp_path / "second", vault_key, space="s", dim=4, key_store=apart)
    assert [path.name for path in (tmp_path / "second").iterdir()] == ["records.db"]
    (tmp_path / "text").write_text("not a database" * 20)
    for wrong, message in (
        (apart, "another vault's"),
        (tmp_path / "second" / "records.db", "not a vault's key store"),
        (tmp_path / "text", "not a database"),
        (folder / "records.db", "cannot be the records file"),
    ):
        with pytest.raises(StealthError, match=message):
            Vault(folder, vault_key, key_store=wrong)
    with pytest.raises(StealthError, match="master key"):
        Vault(folder, RawKey("aes-gcm", vault_key.secret))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (Entry("a", "1", np.ones(3)), "16 dimensions"),
        (Entry("a", "1", np.zeros(16)), "zero or not finite"),
        (Entry("a", "1", np.full(16, np.nan)), "zero or not finite"),
        (Entry(" ", "1", np.ones(16)), "subject's name"),
    ],
)
def test_a_bad_entry_adds_nothing(vault, entry, message):
    with pytest.raises(StealthError, match=message):
        vault.add([Entry("b", "1", np.ones(16)), entry])
    assert len(vault.subjects()) == 150


def test_the_work_of_listing_a_subject_grows_with_its_records(vault, monkeypatch):
    """Counted in SQLite's own steps, which a busy machine does not change."""
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_progress_handler(lambda: steps.append(1), 100)
        return database

    def work(subject, count):
        vault.add(Entry(subject, str(n), np.eye(16)[0]) for n in range(count))
        steps.clear()
        assert ids(vault, subject) == [str(n) for n in range(count)]
        return len(steps)

    monkeypatch.setattr(storage, "_PAGE_ROWS", 50)
    monkeypatch.setattr(sqlite3, "connect", counting)
    assert 0 < work("large", 2000) < 6 * work("small", 500)
