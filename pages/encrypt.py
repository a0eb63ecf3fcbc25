"""Make envelopes, and see what they show to someone without the key."""

import base64

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import charts, layout, markup, messages, state, uploads
from pages.common.byte_statistics import entropy, random_entropy, repeated_blocks
from pages.common.markup import figure
from stealth_model.crypto import MAX_VARIANTS, SCHEMES, BadEnvelope, Envelope, Key

SHOWN_BYTES, ROW_BYTES = 512, 16


def scheme_label(name: str) -> str:
    scheme = SCHEMES[name]
    safe = "authenticated" if scheme.authenticated else "not authenticated"
    return f"{name} · {'broken' if scheme.broken else safe}"


def settings() -> None:
    if state.choose("Text", ["Type", "Upload"], "text_source") == "Type":
        messages.text_box()
    else:
        uploads.table_uploader("File of messages", "texts", uploads.MESSAGES)
    name = st.selectbox("Scheme", list(SCHEMES), format_func=scheme_label, **state.kept("scheme"))
    if caution := SCHEMES[name].caution:
        markup.notice(caution, "bad" if SCHEMES[name].broken else "warn")
    variants = "Each copy has its own key. `byte` and `paper` pool them; the others need one."
    st.slider("Encrypted copies (K)", 1, MAX_VARIANTS, help=variants, **state.kept("variants"))
    st.toggle("Pad to hide the exact length", **state.kept("pad"))


def byte_map(data: bytes, groups: list[int | None], block: int) -> None:
    cells = pd.DataFrame({"offset": range(len(data)), "value": list(data)})
    cells["hex"] = data.hex(" ").split()
    cells["column"], cells["row"] = cells.offset % ROW_BYTES, cells.offset // ROW_BYTES * ROW_BYTES
    marks = [f"repeat {group}" if group else "unique" for group in groups] + ["unique"]
    cells["block"] = [marks[offset // block] for offset in cells.offset]
    repeats = [mark for mark in cells.block.unique() if mark != "unique"]
    loud = [charts.RED, charts.AMBER, charts.GREEN, charts.BLUE]
    colours = {"unique": charts.INDIGO} | {m: loud[n % len(loud)] for n, m in enumerate(repeats)}
    grid = alt.Chart(cells).encode(
        x=alt.X("column:O", title="Byte in the row", scale={"domain": list(range(ROW_BYTES))}).axis(
            labelAngle=0
        ),
        y=alt.Y("row:O", title="Offset"),
        tooltip=["offset", "hex", "block"],
    )
    squares = grid.mark_rect(cornerRadius=3).encode(
        color=charts.colour("block", colours, legend=False),
        opacity=alt.Opacity("value:Q", scale={"domain": [0, 255], "range": [0.15, 1]}, legend=None),
    )
    reading = (
        "Blocks of one colour are identical, so an observer sees where the text repeats."
        if repeats
        else "Each square is a byte, stronger for a higher value, and no block repeats."
    )
    rows = cells.row.nunique()
    charts.show(squares, reading, 70 + rows * (32 if rows < 8 else 17))


def inspect(envelope: Envelope, text: str) -> None:
    data, plain = envelope.variants[0].ciphertext, text.encode()
    block = SCHEMES[envelope.scheme].block_bytes or ROW_BYTES
    groups = repeated_blocks(data, block)
    repeated = sum(group is not None for group in groups)
    compared = f"bits a byte; text {entropy(plain):.2f}, random {random_entropy(len(data)):.2f}"
    markup.figures(
        figure("Ciphertext", f"{len(data):,} bytes", f"for {len(plain):,} bytes of text"),
        figure("Entropy", f"{entropy(data):.2f}", compared),
        figure("Repeated blocks", f"{repeated} of {len(groups)}", f"of {block} bytes each"),
    )
    shown = data[:SHOWN_BYTES]
    as_map, as_hex, as_base64 = st.tabs(["Byte map", "Hex", "Base64"])
    with as_map:
        byte_map(shown, groups, block)
    as_hex.code(shown.hex(" "), language=None, wrap_lines=True)
    as_base64.code(base64.b64encode(shown).decode(), language=None, wrap_lines=True)
    if len(data) > SHOWN_BYTES or len(envelope.variants) > 1:
        st.caption(f"The first {len(shown)} bytes of the first copy. The download has everything.")


def downloads(envelopes: list[Envelope | BadEnvelope]) -> None:
    key = st.session_state.master_key
    with st.container(horizontal=True):
        layout.download(
            "Envelopes", "envelopes.jsonl", lambda: "".join(f"{e.to_json()}\n" for e in envelopes)
        )
        layout.download("Key", "stealth.key", lambda: f"{key.to_json()}\n")
        st.button("New key", on_click=lambda: state.update(master_key=Key.generate()))
        if st.button("Reconstruct", type="primary", icon=":material/arrow_forward:"):
            state.update(envelope_source="From Encrypt")
            st.switch_page("pages/reconstruct.py")


def encrypt() -> None:
    left, right = st.columns([2, 3], gap="large")
    with left:
        settings()
    with right, layout.plain_errors():
        if not (rows := messages.records()):
            markup.empty_state("Nothing to encrypt yet", "Type a message, or upload a file.")
            return
        envelopes = messages.envelopes(rows)
        place = messages.pick(len(rows))
        envelope = envelopes[place]
        if isinstance(envelope, BadEnvelope):
            markup.notice(envelope.error, "bad")
        elif not rows[place].text:
            markup.empty_state("This row is empty", "Pick another message.")
        else:
            inspect(envelope, rows[place].text)
        downloads(envelopes)


layout.show_page("encrypt", "Seal a message, and see what someone without the key sees.", encrypt)
