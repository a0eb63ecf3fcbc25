"""Erasure, tried on three made-up subjects. Nothing of the visitor's goes into this vault."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import streamlit as st

from pages.common import corpus, engine, markup, recorded, state
from stealth_model.crypto import Key
from stealth_model.vault import NOT_SHREDDED, Entry, Vault
from stealth_model.vault.storage import RECORDS_FILE

if TYPE_CHECKING:
    from stealth_model.retrieval import Index

SUBJECTS = ("Subject A", "Subject B", "Subject C")
DIAGNOSES = (
    "Type 2 diabetes mellitus",
    "Alcohol related disorders",
    "Malignant neoplasm of breast",
)


def notes(index: "Index") -> dict[str, str]:
    """What each subject wrote. It must be in the corpus, or looking it up would find nothing."""
    held = dict.fromkeys(record.text for record in index)
    texts = DIAGNOSES if all(text in held for text in DIAGNOSES) else held
    return dict(zip(SUBJECTS, texts, strict=False))


def drill() -> None:
    st.markdown(
        "A thief has last week's copy of three stored embeddings, **and has stolen the vault's "
        "keys as they are today**: the master key and the key store. They look each embedding up "
        "in the corpus. Erase a subject, and see what the copy still gives away."
    )
    index = engine.index(engine.started().default_model)
    wrote = corpus.derived("notes", index, None, lambda: notes(index))
    shredded = st.pills("Shred", list(wrote), selection_mode="multi", **state.kept("shredded"))
    vectors = corpus.derived("stored", index, None, lambda: index.space.embed([*wrote.values()]))
    entries = [Entry(name, "note", vector) for name, vector in zip(wrote, vectors, strict=True)]
    opened = {entry.subject: entry for entry in opened_after_shredding(entries, shredded)}

    def read(entry: Entry | None) -> object:
        if entry is None:
            return markup.tag("Cannot be opened", "good")
        [[hit]] = index.search(entry.vector[None], 1)
        return markup.join([markup.tag("Leaks", "bad"), " ", markup.shorten(hit.record.text)])

    markup.table(
        [
            "Subject",
            "Wrote",
            "Plain embeddings, message key deleted",
            "The vault, with stolen keys",
        ],
        ([e.subject, wrote[e.subject], read(e), read(opened.get(e.subject))] for e in entries),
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
