"""The visitor's corpus: the shared index or their upload, and the sentences that they added."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import streamlit as st

from pages.common import engine, markup, state, uploads
from stealth_model.data import Record

if TYPE_CHECKING:
    from stealth_model.retrieval import Index

T = TypeVar("T")


def picker() -> None:
    source = engine.started().source
    names = {"Built in": "ICD-10-CM" if source.startswith("icd10") else "The server's index"}
    options = ["Built in", "Upload"]
    chosen = state.choose("Corpus", options, "corpus_source", format_func=lambda o: names.get(o, o))
    if chosen == "Upload":
        uploads.table_uploader("Corpus file", "corpus", uploads.CORPUS)


def is_own() -> bool:
    return st.session_state.corpus_source == "Upload"


def models() -> tuple[dict[str, str], str]:
    """The models that can search the chosen corpus, and the state that holds the visitor's pick."""
    if engine.started().is_builtin and not is_own():
        return engine.ICD_MODELS, "icd_model"
    return engine.MODELS, "model"


def chosen(model: str = "full") -> "Index | None":
    """The corpus as it was picked. Until its file is uploaded, this says so and returns None."""
    if not is_own():
        return engine.ready().best_index if model == "clinical" else engine.ready().index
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

    return (
        state.remember(f"additions {index.space.fingerprint}", (index, added), extend)
        if added
        else index
    )


def derived(name: str, index: "Index", settings: object, compute: Callable[[], T]) -> T:
    """Compute once: for everyone if `index` is the public one, and else for this visitor only."""
    with st.spinner("Measuring"):
        if index is engine.ready().index:
            return _public(name, index.fingerprint, settings, compute)
        return state.remember(name, (index, settings), compute)


@st.cache_resource(show_spinner=False, max_entries=128)
def _public(name: str, fingerprint: str, settings: object, _compute: Callable[[], Any]) -> Any:
    return _compute()


def _build(rows: list[Record]) -> "Index":
    space = engine.ready().index.space
    from stealth_model.retrieval import Index

    bar = st.progress(0, "Indexing your corpus, in memory")

    def report(done: int, _: int | None) -> None:
        bar.progress(min(done / len(rows), 1.0), f"Indexing your corpus: {done:,} of {len(rows):,}")

    index = Index.build(rows, space=space, progress=report)
    bar.empty()
    return index
