"""The visitor's corpus: the shared index or their upload, and the sentences that they added."""

from typing import TYPE_CHECKING

import streamlit as st

from pages.common import engine, markup, state, uploads
from stealth_model.data import Record

if TYPE_CHECKING:
    from stealth_model.retrieval import Index


def picker() -> None:
    source = engine.started().source
    names = {"Built in": "ICD-10-CM" if source.startswith("icd10") else "The server's index"}
    options = ["Built in", "Upload"]
    chosen = state.choose("Corpus", options, "corpus_source", format_func=lambda o: names.get(o, o))
    if chosen == "Upload":
        uploads.table_uploader("Corpus file", "corpus", uploads.CORPUS)


def chosen() -> "Index | None":
    """The corpus as it was picked. Until its file is uploaded, this says so and returns None."""
    if st.session_state.corpus_source == "Built in":
        return engine.ready().index
    rows = uploads.records("corpus", uploads.CORPUS)
    if rows is None:
        markup.empty_state(
            "No corpus yet", "Upload a file of the texts that answers may come from."
        )
        return None
    return state.remember("corpus", rows, lambda: _build(rows))


def with_additions(index: "Index") -> "Index":
    added = st.session_state.added

    def extend() -> "Index":
        own = index.copy()
        own.add([Record(f"yours-{number}", text) for number, text in enumerate(added, start=1)])
        return own

    return state.remember("additions", (index, added), extend) if added else index


def _build(rows: list[Record]) -> "Index":
    space = engine.ready().index.space
    from stealth_model.retrieval import Index

    bar = st.progress(0, "Indexing your corpus, in memory")

    def report(done: int, _: int | None) -> None:
        bar.progress(min(done / len(rows), 1.0), f"Indexing your corpus: {done:,} of {len(rows):,}")

    index = Index.build(rows, space=space, progress=report)
    bar.empty()
    return index
