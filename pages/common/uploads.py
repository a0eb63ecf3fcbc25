"""Uploads: held in the visitor's session, limited in size, and never written to disk."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import streamlit as st
from starlette.formparsers import MultiPartParser
from streamlit.runtime.scriptrunner import get_script_run_ctx

from pages.common import markup, state
from stealth_model.crypto import BadEnvelope, Envelope, read_envelopes
from stealth_model.errors import StealthError


@dataclass(frozen=True)
class Limit:
    rows: int
    kibibytes: int
    command: str
    counted: str = "text"
    """What the kibibytes are of."""

    def check(self, name: str, sizes: Iterable[int]) -> None:
        total = 0
        for count, size in enumerate(sizes, start=1):
            total += size
            if count > self.rows or total > self.kibibytes * 1024:
                limit = f"{self.rows:,} rows" if count > self.rows else self._size
                raise StealthError(
                    f"{name} is over the app's limit of {limit}. Use `stealth {self.command}`."
                )

    def of_table(self) -> "Limit":
        """For all of a table's cells. Those that are not encrypted need only fit in memory."""
        if self.counted == "cells":
            return self
        return replace(self, kibibytes=16 * 1024, counted="cells")

    @property
    def _size(self) -> str:
        return f"{self.kibibytes:,} KiB of {self.counted}"

    def __str__(self) -> str:
        return f"{self.rows:,} rows and {self._size}"


MESSAGES = Limit(500, 128, "encrypt")
ENVELOPES = Limit(500, 320, "reconstruct", "ciphertext")  # room for the padding of MESSAGES
VISITS = Limit(500, 2048, "send")
CORPUS = Limit(5000, 1024, "index", "cells")  # an index holds every column


@dataclass(frozen=True, eq=False)
class Upload:
    name: str
    content: bytes = field(repr=False)
    memory: dict[str, Any] = field(default_factory=dict, repr=False)
    """What was made of this file or chosen for it, which goes when the file does."""

    def open(self) -> io.BytesIO:
        if not self.content.strip():
            raise StealthError(f"{self.name} is empty. Choose another file.")
        return io.BytesIO(self.content)


def keep_in_memory() -> None:
    """Streamlit's server would pass any upload over 1 MB through a temporary file.

    Neither it nor Starlette has a setting for that. This is the app's only patch of either, and
    `test_starlettes_spool_max_size_keeps_the_largest_upload_in_memory` fails if it stops working.
    """
    MultiPartParser.spool_max_size = (st.get_option("server.maxUploadSize") + 2) * 2**20


def held(slot: str) -> Upload | None:
    return st.session_state.get(f"upload_{slot}")


def uploader(label: str, slot: str, help: str) -> Upload | None:
    """Streamlit's uploader forgets its file on a change of page, so the session holds it."""
    if upload := held(slot):
        with st.container(horizontal=True, vertical_alignment="center"):
            markup.show("", markup.div("note", label), markup.bold(upload.name))
            st.button("Remove", key=f"remove_{slot}", on_click=drop, args=(slot,))
        return upload
    widget = f"uploader_{slot}"
    st.file_uploader(label, key=widget, help=help, on_change=_hold, args=(slot, widget))
    return None


def release_streamlits_copies() -> None:
    """Its upload manager would keep every file until the session ends."""
    if context := get_script_run_ctx():
        context.uploaded_file_mgr.remove_session_files(context.session_id)


def _hold(slot: str, widget: str) -> None:
    if file := st.session_state[widget]:
        hold(slot, file.name, file.getvalue())


def hold(slot: str, name: str, content: bytes) -> None:
    st.session_state[f"upload_{slot}"] = Upload(markup.shorten(name, 80), content)


def drop(slot: str) -> None:
    st.session_state.pop(f"upload_{slot}", None)
    release_streamlits_copies()
    state.forget()


def envelopes(upload: Upload) -> list[Envelope | BadEnvelope]:
    return state.remember("envelopes", None, lambda: _envelopes(upload), upload.memory)


def _envelopes(upload: Upload) -> list[Envelope | BadEnvelope]:
    items = list(islice(read_envelopes(upload.open()), ENVELOPES.rows + 1))
    if not any(isinstance(item, Envelope) for item in items):
        raise StealthError(
            f"{upload.name} holds no envelope. Upload a file from the Encrypt page, "
            "`stealth encrypt` or `stealth import`."
        )
    sizes = (len(i.variants[0].ciphertext) if isinstance(i, Envelope) else 0 for i in items)
    ENVELOPES.check(upload.name, sizes)
    return items
