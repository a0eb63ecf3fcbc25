"""The home page. Start the app with `streamlit run app.py` or `stealth demo`."""

from typing import TYPE_CHECKING

import streamlit as st

from pages.common import answers, codes, corpus, engine, layout, markup, note, state, tour
from pages.common.markup import card, div
from pages.common.state import NOTE
from pages.home_parts import round_trip
from pages.home_parts.round_trip import RoundTrip

if TYPE_CHECKING:
    from stealth_model.retrieval import Index

OTHER_NOTE = (
    "Fell from a ladder at home this morning, and has had a swollen left wrist since. Did not hit "
    "the head. Has had migraines for years, but no seizures. The X-ray shows a fracture of the "
    "distal radius. Splint applied, review in a week."
)
WATCHERS = {
    "The network sees": "Sealed bytes, and so only their sizes and times. Padding gives notes of "
    "about one length the same size, and a reply's size says nothing of its answer.",
    "The host sees": "Everything, unless the process runs in an enclave, which STEALTH does not "
    "supply. With one, it sees which memory is touched. The whole vocabulary and corpus are read "
    "for every note, so that shows only a rounded count of word pieces.",
    "The trusted process sees": "Everything: it has the key, and the text as values in tensors. "
    "It makes no string of the note, and none of the answer.",
}
LIMITS = {
    "It holds the key": "The trusted process is as powerful as one that decrypts. Whoever can "
    "read its memory can recover the text, and shutting them out takes an enclave.",
    "It only finds what is there": "A message comes back exactly only if the corpus already "
    "holds it. Exact answers can never exceed coverage.",
    "Embeddings leak the text": "Guard them as you would plaintext. Deleting a message's "
    "key does not erase its embedding.",
    "Lengths and answers show": "Unpadded ciphertext reveals the message's length, and an answer "
    "reveals roughly what the message says.",
}


def pipeline() -> None:
    steps = (
        card("Unlock", "Unwraps the key, and expands it into a keystream."),
        card("Encode", "Turns ciphertext and keystream into vectors."),
        card("Search", "Scores every entry, and seals the best."),
    )
    markup.show(
        "pipeline",
        card("Request", "The sender pads a note, and seals it to the server's public key."),
        div("boundary", div("label", "Trusted process · on a host"), div("steps", *steps)),
        card(
            "Reply", "The sender opens it, and finds codes and corpus entries, but no other text."
        ),
    )


def two_trips(index: "Index") -> tuple[RoundTrip, RoundTrip]:
    reconstructor = engine.reconstructor(index, engine.encoder(engine.started().default_model))
    from stealth_model.service.protocol import Limits
    from stealth_model.service.server import describe

    about = corpus.derived("service", index, None, lambda: describe(reconstructor, Limits()))
    first, second = (round_trip.send(note, reconstructor, about) for note in (NOTE, OTHER_NOTE))
    return first, second


def example() -> None:
    with st.container(horizontal=True):
        if st.button("Send a note", type="primary", icon=":material/play_arrow:"):
            state.update(example=True)
        if st.button("Take the ten-minute tour", icon=":material/explore:"):
            tour.go(0)
    if not st.session_state.get("example"):
        return
    index = engine.index(engine.started().default_model)
    trip, other = state.remember("trips", index, lambda: two_trips(index))
    markup.show(
        "cards",
        on_the_wire("The request", trip.request, other.request),
        on_the_wire("The reply", trip.reply, other.reply),
    )
    [result] = codes.withheld([trip.result]) if engine.is_unfinished(index) else [trip.result]
    note.prepare()
    if result.codes is None:
        note.show(NOTE, result.findings or (), ())
    else:
        codes.show(result, NOTE)
    answers.show_findings(result, answers.key_column(index.columns))
    st.caption(
        "This is the protocol of `stealth send` and `stealth serve`, with both ends inside the "
        "app. A reply says only where its evidence stands, and the sender cuts the words out of "
        f"its own copy. The other note is “{OTHER_NOTE}”"
    )


def on_the_wire(label: str, sealed: bytes, other: bytes) -> object:
    sizes = f"{len(sealed):,} bytes. For another note: {len(other):,}."
    ending = div("bytes", f"… {sealed[-24:].hex(' ')}")
    return div("card", div("label", label), ending, div("note", sizes))


def home() -> None:
    pipeline()
    with layout.plain_errors():
        example()
    st.header("Who sees what")
    markup.show("cards", *(card(*pair) for pair in WATCHERS.items()))
    st.header("Why not just decrypt?")
    st.markdown(
        "Often you should: the answers are the same. But decrypting makes a string, and strings "
        "end up in logs and tracebacks. It also runs a tokenizer and a search, whose memory "
        "accesses can give the text away to the machine that hosts an enclave. On the Attacks "
        "page, *Page watching* does that to an ordinary search."
    )
    st.header("Know the limits")
    markup.show("cards limits", *(card(*pair) for pair in LIMITS.items()))


layout.show_page(
    "home",
    "STEALTH takes an encrypted message and its key, and returns the nearest entries of a public "
    "corpus, such as a note's diagnosis codes. It never returns any other text.",
    home,
    title="From ciphertext to a public answer",
)
