"""Make envelopes, and see what they show to someone without the key."""

import base64

import streamlit as st

from pages.common import downloads, layout, markup, messages, state, table_picker, uploads
from pages.common.markup import figure
from pages.common.terms import in_app_terms
from pages.encrypt_parts import byte_map
from pages.encrypt_parts.byte_statistics import entropy, random_entropy, repeated_blocks
from stealth_model.crypto import MAX_VARIANTS, SCHEMES, BadEnvelope, Envelope, Key

SHOWN_BYTES = 512


def scheme_label(name: str) -> str:
    scheme = SCHEMES[name]
    safe = "authenticated" if scheme.authenticated else "not authenticated"
    return f"{name} · {'broken' if scheme.broken else safe}"


def source() -> None:
    if state.choose("Text", ["Type", "Upload"], "text_source") == "Type":
        messages.text_box()
    else:
        table_picker.uploader("File of messages", "texts", uploads.MESSAGES)


def settings() -> None:
    name = st.selectbox("Scheme", list(SCHEMES), format_func=scheme_label, **state.kept("scheme"))
    if caution := SCHEMES[name].caution:
        markup.notice(caution, "bad" if SCHEMES[name].broken else "warn")
    variants = "Each copy has its own key. `byte` and `paper` pool them; the others need one."
    st.slider("Encrypted copies (K)", 1, MAX_VARIANTS, help=variants, **state.kept("variants"))
    st.toggle("Pad to hide the exact length", **state.kept("pad"))


def inspect(envelope: Envelope, text: str) -> None:
    data, plain = envelope.variants[0].ciphertext, text.encode()
    block = SCHEMES[envelope.scheme].block_bytes or byte_map.ROW_BYTES
    groups = repeated_blocks(data, block)
    repeated = sum(group is not None for group in groups)
    compared = f"bits a byte; text {entropy(plain):.2f}, random {random_entropy(len(data)):.2f}"
    markup.figures(
        figure("Ciphertext", f"{len(data):,} bytes", f"for {len(plain):,} bytes of text"),
        figure("Entropy", f"{entropy(data):.2f}", compared),
        figure("Repeated blocks", f"{repeated} of {len(groups)}", f"of {block} bytes each"),
    )
    shown = data[:SHOWN_BYTES]
    written = {"Hex": shown.hex(" "), "Base64": base64.b64encode(shown).decode()}
    view = state.choose("Show", ["Byte map", *written], "bytes_as", label_visibility="collapsed")
    if view not in written:
        byte_map.show(data, groups, block)
    else:
        st.code(written[view], language=None, wrap_lines=True)
        if len(shown) < len(data):
            st.caption(f"The first {len(shown)} bytes. The download has everything.")
    if len(envelope.variants) > 1:
        st.caption(f"This is the first of {len(envelope.variants)} copies.")


def actions(envelopes: list[Envelope | BadEnvelope]) -> None:
    key = st.session_state.master_key
    with st.container(horizontal=True):
        downloads.offer("Envelopes", "envelopes.jsonl", lambda: as_lines(*envelopes))
        downloads.offer("Key", "stealth.key", lambda: as_lines(key))
        loss = "Envelopes that you have saved open only with the present key. Download it first."
        layout.confirmed("New key", loss, lambda: state.update(master_key=Key.generate()))
        if st.button("Reconstruct", type="primary", icon=":material/arrow_forward:"):
            state.update(envelope_source="From Encrypt")
            st.switch_page("pages/reconstruct.py")


def as_lines(*documents: Envelope | BadEnvelope | Key) -> bytes:
    return "".join(f"{document.to_json()}\n" for document in documents).encode()


def encrypt() -> None:
    entry, outcome, choices = layout.workspace()
    with entry:
        source()
    with choices:
        settings()
    with outcome, layout.plain_errors():
        if not (rows := messages.records()):
            markup.empty_state("Nothing to encrypt yet", "Type a message, or upload a file.")
            return
        envelopes = messages.envelopes(rows)
        actions(envelopes)  # above whatever grows with the text, so that none moves under a click
        messages.announce_refused(
            [e.error if isinstance(e, BadEnvelope) else None for e in envelopes]
        )
        place = messages.pick(len(rows))
        envelope = envelopes[place]
        if isinstance(envelope, BadEnvelope):
            markup.notice(in_app_terms(envelope.error), "bad")
        elif not rows[place].text:
            markup.empty_state("This row is empty", "Pick another message.")
        else:
            inspect(envelope, rows[place].text)


layout.show_page("encrypt", "Seal a message, and see what someone without the key sees.", encrypt)
