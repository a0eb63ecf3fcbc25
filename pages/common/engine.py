"""What all visitors share: the models and the public index. Nothing private is kept here.

Torch loads in a thread of its own, so that a page can draw first.
"""

import gc
import importlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

import streamlit as st

from pages.common import markup
from pages.common.jobs import Job, Report
from stealth_model.coding.code_set import CodeSet
from stealth_model.crypto import Key, encrypt
from stealth_model.data import BUILTIN_CORPORA
from stealth_model.errors import StealthError
from stealth_model.locations import assets_dir

if TYPE_CHECKING:
    from pages.common.staged_index import StagedIndex
    from stealth_model.encoder import Encoder, Lookup, Space
    from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
    from stealth_model.pipeline import Reconstructor
    from stealth_model.retrieval import Index

MODELS = {
    "full": "The reference encoder's own weights, behind a reader of ciphertext.",
    "fast": "Three of the reference's layers, trained to stand in for all six.",
    "byte": "The paper's network, small and trained from scratch, with the keystream cancelled.",
    "paper": "The paper's network as written: ciphertext and key bits. It stays at chance.",
}
ICD_MODELS = {"clinical": "The reference, tuned on diagnoses and their codes."} | MODELS

# Two threads that import one package at once can each get half of it.
_IMPORTING = threading.Lock()
_BUILDING = threading.Lock()
_HEAD_START_SECONDS = 2  # for the first answer, which would otherwise share the GIL with indexing
_CATEGORIES = 2000  # near enough for a progress bar, and counting them would add to the wait


@contextmanager
def _loading() -> Iterator[None]:
    gc.disable()  # loading makes millions of objects, and walking them is a fifth of a cold start
    try:
        yield
    except StealthError:
        raise
    except Exception as error:
        logging.getLogger(__name__).exception("Loading failed")
        raise StealthError("The model or the index did not load. Run `stealth doctor`.") from error
    finally:
        gc.enable()


class Engine:
    """It starts on the default model. The others' index is made only if a page asks for it."""

    def __init__(self, source: str, code_set_file: str | None) -> None:
        self.code_set_file = code_set_file
        self.source, self.is_builtin = source, source in BUILTIN_CORPORA
        self.default_model = "clinical" if self.is_builtin else "full"
        self.models = ICD_MODELS if self.is_builtin else MODELS
        self.jobs: list[Job] = []
        self._openings: dict[str, Job[StagedIndex]] = {}
        self._finishings: dict[Job[StagedIndex], Job[None]] = {}
        self._encoders: dict[tuple[str, str], Encoder] = {}
        self._starting, self._adding = threading.Lock(), threading.Lock()
        self.opening(self.default_model)

    @cached_property
    def code_set(self) -> CodeSet:
        return CodeSet.load(self.code_set_file)

    def opening(self, model: str) -> "Job[StagedIndex]":
        """The job that opens the index for `model`. All of `MODELS` share one."""
        model = "full" if model in MODELS else model
        with self._starting:
            if model not in self._openings:
                job = self._openings[model] = Job("Loading PyTorch", partial(self._open, model))
                rest = Job("Waiting to index ICD-10-CM", partial(self._finish, model, job))
                self._finishings[job] = rest
                self.jobs += [job, rest]
            return self._openings[model]

    def finishing(self, model: str) -> Job[None]:
        """The job that makes that index whole."""
        return self._finishings[self.opening(model)]

    def holds(self, index: "Index") -> bool:
        jobs = [job for job in list(self._openings.values()) if job.done and not job.failed]
        return any(job.result().index is index for job in jobs)

    def space(self, model: str) -> "Space":
        from stealth_model.encoder import Space

        if not self.is_builtin:
            return self.opening(model).result().index.space
        return Space.of_model("full" if model in MODELS else model) or Space.default()

    def encoder(self, model: str, space: "Space | None" = None, exact: bool = False) -> "Encoder":
        """In the precision that the commands answer in or, if `exact`, that of the studies."""
        from stealth_model.encoder import load_encoder
        from stealth_model.encoder.network.runtime import fastest_dtype

        if model != "full" and not (assets_dir() / "models" / model).is_dir():
            raise StealthError(f"The model {model} is missing from this installation.")
        dtype = "auto" if exact else fastest_dtype()
        if (model, dtype) not in self._encoders:
            space = space or self.space(model)
            with self._adding:
                if (model, dtype) not in self._encoders:
                    self._encoders[model, dtype] = load_encoder(model, space=space, dtype=dtype)
        return self._encoders[model, dtype]

    @_loading()
    def _open(self, model: str, report: Report) -> "StagedIndex":
        load_library("stealth_model.pipeline")
        from pages.common.staged_index import StagedIndex

        def indexing(done: int, _: int | None) -> None:
            report("Indexing the categories", 0.55 + 0.3 * done / _CATEGORIES)

        report("Reading the corpus and the vocabulary", 0.25)
        space = self.space(model) if self.is_builtin else None
        staged = StagedIndex(self.source, indexing, space=space, code_set=self.code_set_file)
        report("Loading the model", 0.85)
        self._warm(staged.index, self.encoder(model, staged.index.space))
        return staged

    def _finish(self, model: str, opening: "Job[StagedIndex]", report: Report) -> None:
        """This takes minutes, so it leaves a core to the pages and the visitor's browser."""
        if (staged := opening.result()).whole:
            return
        import torch

        def indexing(done: int, total: int | None) -> None:
            report(f"Indexing ICD-10-CM, once: {done:,} of {total:,} rows", done / (total or 1))

        time.sleep(_HEAD_START_SECONDS)
        with _BUILDING:
            threads = torch.get_num_threads()
            torch.set_num_threads(max(1, threads - 1))
            try:
                staged.finish(indexing)
            finally:
                torch.set_num_threads(threads)
        self._warm(staged.index, self.encoder(model))

    def _warm(self, index: "Index", encoder: "Encoder") -> None:
        """The first answer compiles loops and lays out the index. No visitor should wait for it."""
        from stealth_model.pipeline import Reconstructor

        warming, key = Reconstructor(index, encoder, code_set=self.code_set_file), Key.generate()
        list(warming.reconstruct([encrypt("fever", key)], key, findings=warming.has_findings))


def load_library(module: str) -> None:
    with _IMPORTING:
        importlib.import_module(module)


@st.cache_resource(show_spinner=False, validate=lambda e: not any(job.failed for job in e.jobs))
def _engine(source: str, code_set_file: str | None) -> Engine:
    return Engine(source, code_set_file)


def started() -> Engine:
    source = os.environ.get("STEALTH_APP_INDEX") or "icd10"
    return _engine(source, os.environ.get("STEALTH_APP_CODE_SET") or None)


def ready() -> Engine:
    """Wait until the library and the default model are loaded."""
    shared = started()
    shared.opening(shared.default_model).watch()
    return shared


def import_studies() -> None:
    with st.spinner("Loading the library"):
        load_library("stealth_model.evaluation")


def index(model: str = "full") -> "Index":
    return started().opening(model).watch().index


def whole_index(model: str) -> "Index":
    """For figures that the categories alone would get wrong. It says why, if it has to wait."""
    if is_unfinished(index(model)):
        with (waiting := st.empty()).container():
            markup.empty_state("The index is still being built", "This appears once it is whole.")
            started().finishing(model).watch()
        waiting.empty()
    return index(model)


def name_of(index: "Index") -> str:
    """For a label. While the rest is indexed, it names the categories."""
    return f"`{index.settings.builtin}`" if index.settings.builtin else "the server's index"


def is_unfinished(index: "Index") -> bool:
    """Whether it is only the categories, which stand in while the rest is indexed."""
    shared = started()
    return shared.is_builtin and index.settings.builtin not in (None, shared.source)


def reconstructor(
    index: "Index", encoder: "Encoder", lookup: "Lookup" = "scan", level: float | None = None
) -> "Reconstructor":
    from stealth_model.pipeline import Reconstructor

    code_set = started().code_set_file if index.settings.builtin else None
    return Reconstructor(index, encoder, lookup=lookup, related_threshold=level, code_set=code_set)


def encoder(model: str, exact: bool = False) -> "Encoder":
    shared = ready()
    with st.spinner("Loading the model"):
        return shared.encoder(model, exact=exact)


def plaintext_embedder() -> "PlaintextEmbedder":
    return _plaintext_embedder(ready().source)


@st.cache_resource(show_spinner="Loading sentence-transformers, once")
def _plaintext_embedder(source: str) -> "PlaintextEmbedder":
    from stealth_model.encoder.spaces.baseline import PlaintextEmbedder

    return PlaintextEmbedder(started().space("full"))
