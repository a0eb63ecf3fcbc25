"""The main job: envelopes and a key in, graded corpus entries out."""

from collections import Counter
from typing import TYPE_CHECKING

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import answers, charts, corpus, engine, layout, markup, messages, state, uploads
from stealth_model.crypto import AnyKey, BadEnvelope, Envelope, Key, parse_key
from stealth_model.errors import StealthError

if TYPE_CHECKING:
    from stealth_model.pipeline import Result
    from stealth_model.retrieval import Index

Envelopes = list[Envelope | BadEnvelope]


def settings() -> None:
    if state.choose("Envelopes", ["From Encrypt", "Upload"], "envelope_source") == "Upload":
        uploads.uploader("Envelope file", "envelopes", f"Up to {uploads.ENVELOPES}.")
        uploads.uploader("Key file", "key", "Without one, the Encrypt page's key is used.")
    elif st.session_state.text_source == "Type":
        messages.text_box()
    else:
        st.caption("The messages are those of the file on the Encrypt page.")
    corpus.picker()
    models, name = corpus.models()
    st.caption(models[state.choose("Model", list(models), name)])
    lookups = "`scan` reads every vocabulary entry, so no address depends on the text. `table` is "
    state.choose("Lookup", ["scan", "table"], "lookup", help=lookups + "quicker, and hides none.")
    st.toggle("Use a wrong key", **state.kept("wrong_key"))


def inputs() -> tuple[Envelopes, AnyKey, list[str]]:
    """The envelopes, the key to try, and the texts if they come from the Encrypt page."""
    key, texts = st.session_state.master_key, []
    if st.session_state.envelope_source == "From Encrypt":
        rows = messages.records()
        envelopes, texts = messages.envelopes(rows), [row.text for row in rows]
    else:
        file, key_file = uploads.held("envelopes"), uploads.held("key")
        envelopes = state.remember("read", file, lambda: uploads.envelopes(file) if file else [])
        key = parse_key(key_file.content) if key_file else key
    if st.session_state.wrong_key:
        key = state.remember("other_key", None, Key.generate)
    return envelopes, key, texts


def run(
    envelopes: Envelopes, key: AnyKey, index: "Index", model: str
) -> tuple[list["Result"], dict[str, float]]:
    from stealth_model.pipeline import Reconstructor

    reconstructor = Reconstructor(index, engine.encoder(model), lookup=st.session_state.lookup)
    with st.spinner("Reconstructing"):
        return list(reconstructor.reconstruct(envelopes, key)), reconstructor.seconds


def additions(text: str | None, answer: str | None) -> None:
    added = st.session_state.added
    with st.container(horizontal=True):
        if text in added:
            rest = tuple(other for other in added if other != text)
            label, icon = "Take this sentence out of the corpus", ":material/remove:"
            st.button(label, icon=icon, on_click=state.update, kwargs={"added": rest})
        elif text and text != answer:
            label, icon = "Put this sentence in the corpus", ":material/add:"
            st.button(label, icon=icon, on_click=state.update, kwargs={"added": (*added, text)})
        if set(added) - {text}:
            label = f"Take out all that you added ({len(added)})"
            st.button(label, on_click=state.update, kwargs={"added": ()})


def candidates(result: "Result", index: "Index") -> None:
    rows = [(c.text, *answers.details(c)[:1], "")[:2] for c in result.candidates]
    markup.table(
        [
            f"Nearest of {len(index):,} rows",
            markup.shorten("".join(index.columns[:1]), 30),
            "Cosine",
        ],
        [(*row, markup.meter(c.score)) for row, c in zip(rows, result.candidates, strict=True)],
    )


def stages(seconds: dict[str, float], count: int) -> None:
    times = pd.DataFrame({"stage": list(seconds), "ms": [1000 * s for s in seconds.values()]})
    chart = alt.Chart(times).mark_bar(cornerRadiusEnd=3, color=charts.INDIGO)
    chart = chart.encode(
        x=alt.X("ms:Q", title="Milliseconds").axis(tickCount=5),
        y=charts.category("stage", "Stage"),
        tooltip=["stage", charts.number("ms", ".1f")],
    )
    what = "This message" if count == 1 else f"These {count} messages"
    slowest = times.stage[times.ms.idxmax()]
    reading = f"{what} took {times.ms.sum():,.0f} ms on this machine, led by the {slowest} stage."
    charts.show(chart, reading, 80 + 26 * len(times))


def batch(results: list["Result"], texts: list[str], index: "Index") -> None:
    st.header("The whole batch")
    counts: Counter[str] = Counter(result.status for result in results)
    grades = answers.GRADES.items()
    markup.figures(*(markup.figure(n, str(counts[s]), tone=tone) for s, (n, tone, _) in grades))
    names = texts or [result.id or "" for result in results]
    rows = ([name, *answers.cells(result)] for name, result in zip(names, results, strict=True))
    markup.table(["Message" if texts else "Id", "Grade", "Answer", "Cosine"], rows)
    with st.container(horizontal=True):
        for label, name in (("Results as CSV", "results.csv"), ("JSON Lines", "results.jsonl")):
            layout.download(label, name, answers.file_maker(name, results, index.columns))


def side_by_side(
    envelope: Envelope | BadEnvelope, key: AnyKey, indexes: dict[str, "Index"]
) -> list[list]:
    engine.import_studies()
    from stealth_model.evaluation.baseline import DecryptThenEmbed

    rows: list[list] = []
    for model, index in indexes.items():
        try:
            [result], seconds = run([envelope], key, index, model)
            rows.append([model, *answers.cells(result), f"{1000 * sum(seconds.values()):.0f} ms"])
        except StealthError as error:
            rows.append([model, markup.tag("Unavailable"), str(error), None, None])
    baseline = DecryptThenEmbed(engine.plaintext_embedder())
    [result] = baseline.reconstruct([envelope], key, indexes["full"], engine.encoder("full").config)
    took = f"{1000 * sum(baseline.seconds.values()):.0f} ms"
    return [*rows, ["decrypt-then-embed", *answers.cells(result), took]]


def compare(envelope: Envelope | BadEnvelope, key: AnyKey) -> None:
    st.header("Side by side")
    if not st.toggle("Compare the models and decrypt-then-embed", **state.kept("compare")):
        return
    picked = {model: corpus.chosen(model) for model in corpus.models()[0]}
    indexes = {model: corpus.with_additions(index) for model, index in picked.items() if index}
    same = envelope, key, indexes, st.session_state.lookup
    rows = state.remember("side_by_side", same, lambda: side_by_side(envelope, key, indexes))
    markup.table(["Model", "Grade", "Answer", "Cosine", "Time"], rows)
    st.caption(
        "`paper` fails because it gets only ciphertext and key bits, and gradient descent does not "
        "learn a cipher. The others get the keystream, and their first layer cancels it."
    )


def reconstruct() -> None:
    left, right = st.columns([2, 3], gap="large")
    below = st.container()
    with left:
        settings()
    with right, layout.plain_errors():
        envelopes, key, texts = inputs()
        if not envelopes:
            markup.empty_state("No envelopes yet", "Type a message, or upload a file of envelopes.")
            return
        model = st.session_state[corpus.models()[1]]
        if (picked := corpus.chosen(model)) is None:
            return
        index = corpus.with_additions(picked)
        same = envelopes, key, index, model, st.session_state.lookup
        results, seconds = state.remember("results", same, lambda: run(*same[:4]))
        place = messages.pick(len(results))
        st.html(answers.card(results[place]))
        sealed = texts and isinstance(envelopes[place], Envelope)
        additions(texts[place] if sealed else None, results[place].text)
        if results[place].candidates:
            candidates(results[place], index)
            stages(seconds, len(results))
        with below, layout.plain_errors():
            if len(results) > 1:
                batch(results, texts, index)
            compare(envelopes[place], key)


layout.show_page(
    "reconstruct",
    "The model gets only an envelope and a key, and answers with an entry of the corpus.",
    reconstruct,
)
