"""The visitor's corpus: the shared index or their upload, and the sentences that they added."""

from collections.abc import Callable, MutableMapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import streamlit as st

from pages.common import engine, markup, state, table_picker, uploads
from pages.common.jobs import Job, Report
from stealth_model.data import Record

if TYPE_CHECKING:
    from stealth_model.encoder import Encoder, Space
    from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
    from stealth_model.pipeline import Reconstructor
    from stealth_model.retrieval import Index

T = TypeVar("T")

_MULTILINGUAL = {"full": "A multilingual reference's own weights, behind a reader of ciphertext."}


def picker() -> None:
    source = engine.started().source
    names = {"Built in": "ICD-10-CM" if source.startswith("icd10") else "The server's index"}
    options = ["Built in", "Upload"]
    chosen = state.choose("Corpus", options, "corpus_source", format_func=lambda o: names.get(o, o))
    if chosen == "Upload":
        table_picker.uploader("Corpus file", "corpus", uploads.CORPUS)
        help = "Multilingual reads other languages and scripts. It downloads about 500 MB, once."
        state.choose("Reference encoder", ["Default", "Multilingual"], "reference", help=help)


def is_own() -> bool:
    return st.session_state.corpus_source == "Upload"


def is_multilingual() -> bool:
    return is_own() and st.session_state.reference == "Multilingual"


def models() -> tuple[dict[str, str], str]:
    """The models that can search the chosen corpus, and the state that holds the visitor's pick."""
    if engine.started().is_builtin and not is_own():
        return engine.ICD_MODELS, "icd_model"
    return _MULTILINGUAL if is_multilingual() else engine.MODELS, "model"


def chosen(model: str = "full", show_texts: bool = True) -> "Index | None":
    """The corpus as it was picked. Until its file is uploaded, this says so and returns None.

    Without `show_texts`, an upload of labelled messages keeps only its labels.
    """
    if not is_own():
        return engine.index(model)
    if (rows := table_picker.records("corpus", uploads.CORPUS)) is None:
        markup.empty_state(
            "No corpus yet", "Upload a file of the texts that answers may come from."
        )
        return None
    shared = engine.ready()
    space = None if is_multilingual() else shared.space("full")
    start = partial(
        Job, "Indexing your corpus, in memory", partial(_build, rows, space, show_texts)
    )
    return state.remember(f"index {show_texts}", (rows, space), start, _memory()).watch()


def encoder(model: str, index: "Index") -> "Encoder":
    """A multilingual space is fitted to the visitor's corpus, so its encoder is not shared."""
    if not is_multilingual():
        return engine.encoder(model)
    from stealth_model.encoder import load_encoder
    from stealth_model.encoder.network.runtime import fastest_dtype

    with st.spinner("Loading the model"):
        load = partial(load_encoder, model, space=index.space, dtype=fastest_dtype())
        return state.remember("encoder", index.space, load, _memory())


def reconstructor(model: str, index: "Index") -> "Reconstructor":
    lookup, level = st.session_state.lookup, st.session_state.level
    return engine.reconstructor(index, encoder(model, index), lookup, level)


def plaintext_embedder(index: "Index") -> "PlaintextEmbedder":
    if not is_multilingual():
        return engine.plaintext_embedder()
    from stealth_model.encoder.spaces.baseline import PlaintextEmbedder

    with st.spinner("Loading sentence-transformers"):
        load = partial(PlaintextEmbedder, index.space)
        return state.remember("embedder", index.space, load, _memory())


def added() -> tuple[str, ...]:
    return _memory().get("added", ())


def set_added(texts: tuple[str, ...]) -> None:
    _memory()["added"] = texts


def with_additions(index: "Index") -> "Index":
    def extend() -> "Index":
        own = index.copy()
        own.add([Record(f"yours-{n}", text) for n, text in enumerate(added(), start=1)])
        return own

    if not added() or index.settings.labelled:
        return index
    return state.remember(f"additions {index.space.fingerprint}", (index, added()), extend)


def derived(name: str, index: "Index", settings: object, compute: Callable[[], T]) -> T:
    """Compute once: for everyone if `index` is the public one, and else for this visitor only."""
    with st.spinner("Measuring"):
        if engine.started().holds(index):
            return _public(name, index.fingerprint, settings, compute)
        return state.remember(name, (index, settings), compute)


@st.cache_resource(show_spinner=False, max_entries=128)
def _public(name: str, fingerprint: str, settings: object, _compute: Callable[[], Any]) -> Any:
    return _compute()


def _memory() -> MutableMapping[Any, Any]:
    """What belongs to the chosen corpus, and to no other."""
    upload = uploads.held("corpus") if is_own() else None
    return upload.memory if upload else st.session_state


def _build(rows: list[Record], space: "Space | None", show_texts: bool, report: Report) -> "Index":
    """With no `space`, a multilingual one is fitted to the rows."""
    from stealth_model.encoder.spaces.legibility import MULTILINGUAL_REFERENCE
    from stealth_model.retrieval import Index

    def indexing(done: int, _: int | None) -> None:
        report(f"Indexing your corpus: {done:,} of {len(rows):,}", done / len(rows))

    if space is None:
        report("Loading the multilingual reference, and fitting it to your corpus", 0)
    reference = None if space else MULTILINGUAL_REFERENCE
    return Index.build(
        rows, space=space, reference=reference, show_texts=show_texts, progress=indexing
    )
