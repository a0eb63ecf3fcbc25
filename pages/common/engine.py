"""What all visitors share: the models and the public index. Nothing private is kept here.

Torch loads in a thread of its own, so that a page can draw first.
"""

import importlib
import os
import threading
from typing import TYPE_CHECKING

import streamlit as st

from pages.common.terms import in_app_terms
from stealth_model.crypto import Key, encrypt
from stealth_model.data import BUILTIN_CORPORA
from stealth_model.errors import StealthError, wording
from stealth_model.locations import assets_dir

if TYPE_CHECKING:
    from stealth_model.encoder import Encoder
    from stealth_model.encoder.baseline import PlaintextEmbedder
    from stealth_model.retrieval import Index

MODELS = {
    "full": "The reference encoder's own weights, behind a reader of ciphertext.",
    "fast": "Three of the reference's layers, trained to stand in for all six.",
    "byte": "The paper's network, small and trained from scratch, with the keystream cancelled.",
    "paper": "The paper's network as written: ciphertext and key bits. It stays at chance.",
}
ICD_MODELS = {
    "clinical": "The reference, tuned on diagnoses and their codes. The default."
} | MODELS

_IMPORTING = threading.Lock()


class Engine:
    def __init__(self, source: str) -> None:
        self.source = source
        self.imported, self.ready = threading.Event(), threading.Event()
        self.finished = False
        self.error: str | None = None
        self.done, self.total = 0, 0
        threading.Thread(target=self._run, name="stealth-engine", daemon=False).start()

    @property
    def index(self) -> "Index":
        """The server's index, or the built-in corpus in the space that `MODELS` share."""
        return self._stages[-1].index

    @property
    def best_index(self) -> "Index":
        """The same, but with the built-in corpus in the space of `clinical`."""
        return self._stages[0].index

    @property
    def is_builtin(self) -> bool:
        return self.source in BUILTIN_CORPORA

    @wording(in_app_terms)  # a new thread does not inherit the page's
    def _run(self) -> None:
        try:
            self._load()
            self.done = self.total = 0
            self.ready.set()
            self._finish()
        except StealthError as error:
            self.error = str(error)
        except Exception:
            self.error = "The model or the index could not be loaded. Run `stealth doctor`."
            raise
        finally:
            self.finished = True
            self.imported.set()
            self.ready.set()

    def _finish(self) -> None:
        """This takes minutes, so it leaves a core to the pages and the visitor's browser."""
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(max(1, threads - 1))
        try:
            for staged in self._stages:
                staged.finish(self._report)
        finally:
            torch.set_num_threads(threads)

    def _load(self) -> None:
        from pages.common.staged_index import StagedIndex
        from stealth_model.encoder import Space
        from stealth_model.pipeline import Reconstructor

        self.imported.set()
        spaces = [Space.of_model("clinical"), None] if self.is_builtin else [None]
        self._stages = [StagedIndex(self.source, self._report, space=space) for space in spaces]
        reconstructor, key = Reconstructor(self.best_index), Key.generate()
        # The first scan compiles its loops, which no visitor should wait for.
        list(reconstructor.reconstruct([encrypt("warm up", key)], key))
        self.best_encoder = reconstructor.encoder

    def _report(self, done: int, total: int | None) -> None:
        if not threading.main_thread().is_alive():
            raise StealthError("The server is stopping. The build resumes at its next start.")
        self.done, self.total = done, total or 0


@st.cache_resource(show_spinner=False, validate=lambda engine: engine.error is None)
def _engine(source: str) -> Engine:
    return Engine(source)


def started() -> Engine:
    return _engine(os.environ.get("STEALTH_APP_INDEX") or "icd10")


def import_studies() -> None:
    """Threads take turns, since two that import one package at once can each get half of it."""
    with st.spinner("Loading the library"), _IMPORTING:
        started().imported.wait()
        importlib.import_module("stealth_model.evaluation")


def ready() -> Engine:
    """Wait until there is a model and something to search."""
    engine = started()
    if not engine.ready.is_set():
        bar = st.empty()
        while not engine.ready.wait(0.25):
            with bar:
                show_progress(engine)
        bar.empty()
    if engine.error:
        raise StealthError(engine.error)
    return engine


def show_progress(engine: Engine) -> None:
    if engine.total:
        text = f"Indexing ICD-10-CM, once: {engine.done:,} of {engine.total:,} rows"
        st.progress(min(engine.done / engine.total, 1.0), text)
    else:
        st.progress(0, "Indexing ICD-10-CM, once" if engine.ready.is_set() else "Loading the model")


def encoder(model: str) -> "Encoder":
    engine = ready()
    if model == ("clinical" if engine.is_builtin else "full"):
        return engine.best_encoder
    if model != "full" and not (assets_dir() / "models" / model).is_dir():
        raise StealthError(f"The model {model} is missing from this installation. Choose another.")
    return _loaded(model, engine.source)


@st.cache_resource(show_spinner="Loading the model")
def _loaded(model: str, source: str) -> "Encoder":
    from stealth_model.encoder import load_encoder

    return load_encoder(model, space=_engine(source).index.space)


def plaintext_embedder() -> "PlaintextEmbedder":
    return _plaintext_embedder(ready().source)


@st.cache_resource(show_spinner="Loading sentence-transformers, once")
def _plaintext_embedder(source: str) -> "PlaintextEmbedder":
    from stealth_model.encoder.baseline import PlaintextEmbedder

    return PlaintextEmbedder(_engine(source).index.space)
