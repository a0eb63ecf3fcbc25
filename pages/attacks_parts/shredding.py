"""Erasure, tried on three made-up subjects. Nothing of the visitor's goes into this vault."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import streamlit as st

from pages.common import corpus, engine, markup, recorded, state
from stealth_model.crypto import Key
from stealth_model.vault import NOT_SHREDDED, Entry, Vault
from stealth_model.vault.storage import RECORDS_FILE

NOTES = {
    "Subject A": "Type 2 diabetes mellitus",
    "Subject B": "Alcohol related disorders",
    "Subject C": "Malignant neoplasm of breast",
}


def drill() -> None:
    st.markdown(
        "A thief has last week's copy of three stored embeddings, **and has stolen the vault's "
        "keys as they are today**: the master key and the key store. They look each embedding up "
        "in the corpus. Erase a subject, and see what the copy still gives away."
    )
    shredded = st.pills("Shred", list(NOTES), selection_mode="multi", **state.kept("shredded"))
    index = engine.index()
    vectors = corpus.derived("notes", index, None, lambda: index.space.embed([*NOTES.values()]))
    entries = [Entry(name, "note", vector) for name, vector in zip(NOTES, vectors, strict=True)]
    opened = {entry.subject: entry for entry in opened_after_shredding(entries, shredded)}

    def read(entry: Entry | None) -> object:
        if entry is None:
            return markup.tag("Cannot be opened", "good")
        [[hit]] = index.search(entry.vector[None], 1)
        return markup.join([markup.tag("Leaks", "bad"), " ", hit.record.text])

    markup.table(
        ["Subject", "Plain embeddings, message key deleted", "The vault, with the stolen keys"],
        ([entry.subject, read(entry), read(opened.get(entry.subject))] for entry in entries),
    )
    recorded.live(
        "Each click fills a new vault, copies its records, shreds, and opens the copy. "
        + NOT_SHREDDED
    )


def opened_after_shredding(entries: list[Entry], subjects: list[str]) -> list[Entry]:
    """What a copy of the records from before a shred yields, given today's key store and key."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "vault")  # its key store goes beside it
        records, earlier = folder / RECORDS_FILE, Path(scratch, "earlier.db")
        vault = Vault.open_or_create(folder, Key.generate(), space="", dim=len(entries[0].vector))
        vault.add(entries)
        shutil.copy(records, earlier)
        vault.shred(*subjects)
        earlier.replace(records)
        return list(vault.entries())
