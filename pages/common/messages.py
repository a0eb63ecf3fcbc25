"""The visitor's messages, and their envelopes under the settings of the Encrypt page."""

from collections.abc import Sequence
from pathlib import Path

import streamlit as st

from pages.common import markup, state, table_picker, uploads
from pages.common.terms import in_app_terms
from stealth_model.crypto import BadEnvelope, Envelope, encrypt_records
from stealth_model.data import Record

_NAMED = 10  # refused messages


def text_box() -> None:
    st.text_area("Note or message", height=285, **state.kept("text"))
    markup.script(Path(__file__).with_name("typing.js").read_text(), "typing")
    st.toggle(
        "Each line is a message of its own",
        help="Leave this off for a note, whose lines take their meaning from those above them.",
        on_change=_swap_sample,
        **state.kept("one_a_line"),
    )
    samples = list(_samples())
    st.pills("Samples", samples, key="sample", on_change=_use_sample, size="small", wrap=True)


def _samples() -> dict[str, str]:
    """No sample changes how lines are read, or a note pasted after it would be cut up."""
    own = enumerate(st.session_state.get("own_texts", ()), 1)
    samples = {"A batch": state.BATCH} if st.session_state.one_a_line else state.SAMPLES
    return samples | {f"Your text {n}" if n > 1 else "Your text": text for n, text in own}


def _swap_sample() -> None:
    if state.is_sample(st.session_state.text):
        state.update(text=next(iter(_samples().values())))


def _use_sample() -> None:
    if name := st.session_state.sample:
        state.replace_text(_samples()[name])
        state.update(sample=None)


def records() -> list[Record]:
    if st.session_state.text_source == "Upload":
        return table_picker.records("texts", uploads.MESSAGES) or []
    typed = st.session_state.text
    parts = typed.split("\n") if st.session_state.one_a_line else [typed]
    texts = [text for text in parts if text.strip()]
    uploads.MESSAGES.check("The text", (len(text.encode(errors="replace")) for text in texts))
    return [Record(str(number), text) for number, text in enumerate(texts, start=1)]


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
    # A browser sends back the option's label, so other labels need another key.
    numbers, kept = range(1, count + 1), state.kept(f"message_of_{count}")
    return st.selectbox("Message", numbers, 0, label, label_visibility="collapsed", **kept) - 1


def announce_refused(errors: Sequence[str | None], what: str = "Message") -> None:
    """In a batch, where only one message is in view, say which were refused and why."""
    refused = [(number, error) for number, error in enumerate(errors, 1) if error]
    if len(errors) == 1 or not refused:
        return
    first, cause = refused[0]
    others = ", ".join(str(number) for number, _ in refused[1:_NAMED])
    others += f" and {len(refused) - _NAMED} more" if len(refused) > _NAMED else ""
    also = f" Also refused: {others}." if others else ""
    markup.notice(f"{what} {first} was refused. {in_app_terms(cause)}{also}", "bad")
