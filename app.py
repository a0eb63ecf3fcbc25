"""The home page. Start the app with `streamlit run app.py` or `stealth demo`."""

import streamlit as st

from pages.common import answers, engine, layout, markup, state, tour
from pages.common.markup import card, div
from stealth_model.crypto import encrypt

EXAMPLE = "broken thigh bone"
LIMITS = {
    "It holds the key": "The trusted process is as powerful as one that decrypts. Whoever can "
    "read its memory can recover the text.",
    "It only finds what is there": "A message comes back exactly only if the corpus already "
    "holds it. Exact answers can never exceed coverage.",
    "Embeddings leak the text": "Guard them as you would plaintext. Deleting a message's "
    "key does not erase its embedding.",
    "Lengths and answers show": "Unpadded ciphertext reveals the message's length, and an answer "
    "reveals roughly what the message says.",
}


def pipeline() -> None:
    steps = (
        card("Unlock", "Checks the key and expands it into a keystream."),
        card("Encode", "Turns ciphertext and keystream into one vector."),
        card("Search", "Finds the nearest entry of a public corpus."),
    )
    markup.show(
        "pipeline",
        card("Envelope", "The sender encrypts. Networks and disks see only this."),
        div("boundary", div("label", "Trusted process · holds the key"), div("steps", *steps)),
        card("Answer", "A corpus entry and its grade. No other text leaves."),
    )


def example() -> None:
    with st.container(horizontal=True):
        if st.button("Run an example", type="primary", icon=":material/play_arrow:"):
            state.update(example=True)
        if st.button("Take the ten-minute tour", icon=":material/explore:"):
            tour.go(0)
    if not st.session_state.get("example"):
        return
    shared, key = engine.ready(), st.session_state.master_key
    from stealth_model.pipeline import Reconstructor

    envelope = encrypt(EXAMPLE, key)
    model = shared.default_model
    [result] = Reconstructor(engine.index(model), shared.encoder(model)).reconstruct(
        [envelope], key
    )
    ciphertext = envelope.variants[0].ciphertext.hex(" ")
    markup.show(
        "cards",
        div("card", div("label", "A patient writes"), div("entry", EXAMPLE)),
        div(
            "card",
            div("label", f"Sent as {envelope.scheme}"),
            div("entry", div("bytes", ciphertext)),
        ),
        answers.card(result, "code"),
    )


def home() -> None:
    pipeline()
    with layout.plain_errors():
        example()
    st.header("Why not just decrypt?")
    st.markdown(
        "Often you should: the answers are the same. But decrypting makes a string, and strings "
        "end up in logs and tracebacks. It also runs a tokenizer, whose memory accesses can give "
        "the text away to the machine that hosts an enclave. STEALTH makes no such string and "
        "calls no tokenizer, and its encoder runs the same tensor operations for any two texts of "
        "equal length and word-piece count. The text does still exist, as values in tensors."
    )
    st.header("Know the limits")
    markup.show("cards limits", *(card(title, note) for title, note in LIMITS.items()))


layout.show_page(
    "home",
    "STEALTH takes an encrypted message and its key, and returns the nearest entry of a public "
    "corpus, such as a diagnosis code. It never returns any other text.",
    home,
    title="From ciphertext to a public answer",
)
