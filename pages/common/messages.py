"""The visitor's messages, and their envelopes under the settings of the Encrypt page."""

import streamlit as st

from pages.common import state, table_picker, uploads
from stealth_model.crypto import BadEnvelope, Envelope, encrypt_records
from stealth_model.data import Record


def text_box() -> None:
    st.text_area("Messages, one a line", height=110, **state.kept("text"))
    samples = list(_samples())
    st.pills("Samples", samples, key="sample", on_change=_use_sample, size="small", wrap=True)


def _samples() -> dict[str, str]:
    own = st.session_state.get("own_text")
    return state.SAMPLES | ({"Back to your text": own} if own else {})


def _use_sample() -> None:
    if name := st.session_state.sample:
        state.replace_text(_samples()[name])
        state.update(sample=None)


def records() -> list[Record]:
    if st.session_state.text_source == "Upload":
        return table_picker.records("texts", uploads.MESSAGES) or []
    lines = [line for line in st.session_state.text.split("\n") if line.strip()]
    uploads.MESSAGES.check("The text", (len(line.encode(errors="replace")) for line in lines))
    return [Record(str(number), line) for number, line in enumerate(lines, start=1)]


def envelopes(rows: list[Record]) -> list[Envelope | BadEnvelope]:
    """They change only with the text, the key or a setting, and not with every click."""
    key = st.session_state.master_key
    settings = {name: st.session_state[name] for name in ("scheme", "variants", "pad")}
    return state.remember(
        "envelopes", (rows, key, settings), lambda: list(encrypt_records(rows, key, **settings))
    )


def pick(count: int) -> int:
    """The position of the message to look at."""
    if count == 1:
        return 0
    label = f"Message {{}} of {count}".format
    numbers = range(1, count + 1)
    return st.selectbox("Message", numbers, format_func=label, label_visibility="collapsed") - 1
