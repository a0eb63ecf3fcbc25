"""Uploads: held in the visitor's session, limited in size, and never written to disk."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import streamlit as st
from starlette.formparsers import MultiPartParser

from pages.common import markup, state
from stealth_model.crypto import BadEnvelope, Envelope, read_envelopes
from stealth_model.data import Record, column_names, read_records
from stealth_model.data.tables import TEXT_NAMES, fold
from stealth_model.errors import StealthError


@dataclass(frozen=True)
class Limit:
    rows: int
    kibibytes: int
    command: str

    def check(self, name: str, sizes: Iterable[int]) -> None:
        total = 0
        for count, size in enumerate(sizes, start=1):
            total += size
            if count > self.rows or total > self.kibibytes * 1024:
                raise StealthError(
                    f"{name} is over the app's limit of {self}. Use `stealth {self.command}`."
                )

    def __str__(self) -> str:
        return f"{self.rows:,} rows and {self.kibibytes:,} KiB"


MESSAGES = Limit(500, 128, "encrypt")
ENVELOPES = Limit(500, 320, "reconstruct")  # room for the padding of MESSAGES
CORPUS = Limit(5000, 1024, "index")


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes = field(repr=False)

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
            st.button("Remove", key=f"remove_{slot}", on_click=_drop, args=(slot,))
        return upload
    widget = f"uploader_{slot}"
    st.file_uploader(label, key=widget, help=help, on_change=_hold, args=(slot, widget))
    return None


def _hold(slot: str, widget: str) -> None:
    if file := st.session_state[widget]:
        st.session_state[f"upload_{slot}"] = Upload(markup.shorten(file.name, 80), file.getvalue())


def _drop(slot: str) -> None:
    del st.session_state[f"upload_{slot}"]


def table_uploader(label: str, slot: str, limit: Limit) -> None:
    """An uploader and, if the file has several columns, the choice of its text column."""
    help = f"TXT (a text a line), CSV, TSV, JSON Lines, Parquet or .xlsx, up to {limit}."
    if upload := uploader(label, slot, help):
        try:
            columns = _columns(slot, upload)
        except StealthError:
            return  # whoever asks for the records shows the cause
        if len(columns) > 1:
            st.session_state[f"column_{slot}"] = _column(slot, columns)
            st.selectbox("Text column", columns, **state.kept(f"column_{slot}"))


def records(slot: str, limit: Limit) -> list[Record] | None:
    """The rows of the file in `slot`, or None if there is no file."""
    if (upload := held(slot)) is None:
        return None
    column = _column(slot, _columns(slot, upload))
    return state.remember(f"records_{slot}", (upload, column), lambda: _read(upload, column, limit))


def envelopes(upload: Upload) -> list[Envelope | BadEnvelope]:
    items = list(islice(read_envelopes(upload.open()), ENVELOPES.rows + 1))
    if not any(isinstance(item, Envelope) for item in items):
        raise StealthError(
            f"{upload.name} holds no envelope. Upload a file from the Encrypt page, "
            "`stealth encrypt` or `stealth import`."
        )
    sizes = (len(i.variants[0].ciphertext) if isinstance(i, Envelope) else 0 for i in items)
    ENVELOPES.check(upload.name, sizes)
    return items


def _columns(slot: str, upload: Upload) -> list[str]:
    return state.remember(
        f"columns_{slot}", upload, lambda: column_names(upload.open(), name=upload.name)
    )


def _column(slot: str, columns: list[str]) -> str | None:
    if len(columns) < 2:
        return None
    if (chosen := st.session_state.get(f"column_{slot}")) in columns:
        return chosen
    return next((name for name in columns if fold(name) in TEXT_NAMES), columns[-1])


def _read(upload: Upload, column: str | None, limit: Limit) -> list[Record]:
    rows: list[Record] = []

    def sizes() -> Iterable[int]:  # checked as they come, because a small file can unpack to a lot
        for row in read_records(upload.open(), column=column, name=upload.name):
            rows.append(row)
            yield sum(
                len(cell.encode(errors="replace")) for cell in (row.text, *row.fields.values())
            )

    limit.check(upload.name, sizes())
    if not any(row.text.strip() for row in rows):
        raise StealthError(f"{upload.name} has no text to read. Choose another column or file.")
    return rows
