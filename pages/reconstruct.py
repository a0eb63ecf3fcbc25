"""The main job: envelopes and a key in, graded corpus entries out."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import (
    answers,
    charts,
    codes,
    corpus,
    engine,
    layout,
    markup,
    messages,
    note,
    state,
    uploads,
)
from pages.common.terms import in_app_terms
from pages.reconstruct_parts import batch, comparison, files
from stealth_model.answers.results import Result
from stealth_model.crypto import AnyKey, BadEnvelope, Envelope, Key, parse_key, unlock
from stealth_model.errors import StealthError

if TYPE_CHECKING:
    from stealth_model.pipeline import Reconstructor

Envelopes = list[Envelope | BadEnvelope]


def source() -> None:
    if state.choose("Envelopes", ["From Encrypt", "Upload"], "envelope_source") == "Upload":
        uploads.uploader("Envelope file", "envelopes", f"Up to {uploads.ENVELOPES}.")
        uploads.uploader("Key file", "key", "Envelopes from the Encrypt page need none.")
    elif st.session_state.text_source == "Type":
        messages.text_box()
    else:
        st.caption("The messages are those of the file on the Encrypt page.")


def settings() -> None:
    corpus.picker()
    if corpus.is_own():
        labels = "Otherwise a file with a column named label or intent answers with labels alone."
        st.toggle("Answer with whole rows", help=labels, **state.kept("show_texts"))
    models, name = corpus.models()
    st.caption(models[state.choose("Model", list(models), name)])
    lookups = "`scan` reads every vocabulary entry and corpus row, so no address depends on the "
    lookups += "text, beyond its size. `table` is quicker, and hides none."
    state.choose("Lookup", ["scan", "table"], "lookup", help=lookups)
    st.toggle("Use a wrong key", **state.kept("wrong_key"))
    st.number_input(
        "Least cosine of an answer",
        min_value=-1.0,
        max_value=1.0,
        value=None,
        step=0.05,
        placeholder="The index's own",
        help="Under this, a message gets no entry. Lower it for more answers, some of them wrong.",
        width=260,
        **state.kept("level"),
    )


def inputs() -> tuple[Envelopes, AnyKey | None, list[str]]:
    """The envelopes, their key once there is one, and the texts if they come from Encrypt."""
    own = st.session_state.master_key
    if st.session_state.envelope_source == "From Encrypt":
        rows = messages.records()
        return messages.envelopes(rows), own, [row.text for row in rows]
    file, key_file = uploads.held("envelopes"), uploads.held("key")
    envelopes = uploads.envelopes(file) if file else []
    if key_file:
        return envelopes, parse_key(key_file.content), []
    return envelopes, own if any(opens(envelope, own) for envelope in envelopes) else None, []


def opens(envelope: Envelope | BadEnvelope, key: Key) -> bool:
    if isinstance(envelope, Envelope):
        with suppress(StealthError):
            unlock(envelope, key).wipe()
            return True
    return False


def run(
    reconstructor: "Reconstructor", envelopes: Envelopes, key: AnyKey, texts: list[str]
) -> tuple[list[Result], dict[str, float]]:
    findings = reconstructor.has_findings
    with st.spinner("Reconstructing"):
        results = list(
            reconstructor.reconstruct(envelopes, key, findings=findings, evidence=findings)
        )
    for place, text in enumerate(texts):
        if results[place].status != "error":
            results[place] = results[place].quoting(text)
    return results, reconstructor.seconds


def answer(result: Result, text: str | None, column: str, has_findings: bool) -> bool:
    """The codes and the note, then the findings or one entry. It returns True for the findings."""
    if result.more_findings:
        markup.notice(codes.CROWDED, "warn")
    if result.codes is not None:
        codes.show(result, text)
    elif text and result.findings:
        note.show(text, result.findings, ())
    views = ["Every finding", "One entry"]
    findings = has_findings and (
        state.choose("Show", views, "answer_with", label_visibility="collapsed") == views[0]
    )
    (answers.show_findings if findings else answers.show_entry)(result, column)
    if not has_findings:
        st.caption("This gives one entry a message. Only `clinical` gives codes and findings.")
    return findings


def additions(text: str | None, found: str | None) -> None:
    added = corpus.added()
    with st.container(horizontal=True):
        if text in added:
            rest = tuple(other for other in added if other != text)
            label, icon = "Take this sentence out of the corpus", ":material/remove:"
            st.button(label, icon=icon, on_click=corpus.set_added, args=(rest,))
        elif text and text != found:
            label, icon = "Put this sentence in the corpus", ":material/add:"
            st.button(label, icon=icon, on_click=corpus.set_added, args=((*added, text),))
        if set(added) - {text}:
            label = f"Take out all that you added to this corpus ({len(added)})"
            st.button(label, on_click=corpus.set_added, args=((),))


def candidates(result: Result, rows: int, column: str) -> None:
    markup.table(
        [f"Nearest of {rows:,} rows", column, "Cosine"],
        ([c.text, answers.code(c, column), markup.meter(c.score)] for c in result.candidates),
    )


def stages(seconds: dict[str, float], count: int, rows: int) -> None:
    times = pd.DataFrame({"stage": list(seconds), "ms": [1000 * s for s in seconds.values()]})
    chart = alt.Chart(times).mark_bar(cornerRadiusEnd=3, color=charts.INDIGO)
    chart = chart.encode(
        x=alt.X("ms:Q", title="Milliseconds").axis(tickCount=5),
        y=charts.category("stage", "Stage"),
        tooltip=["stage", charts.number("ms", ".1f")],
    )
    what = "This message" if count == 1 else f"These {count} messages"
    slowest = times.stage[times.ms.idxmax()]
    reading = f"{what} took {times.ms.sum():,.0f} ms here, against {rows:,} rows, led by {slowest}."
    charts.show(chart, reading, 80 + 26 * len(times))


def reconstruct() -> None:
    note.prepare()
    entry, outcome, choices = layout.workspace()
    below = st.container()
    with entry:
        source()
    with choices:
        settings()
    with outcome, layout.plain_errors():
        envelopes, key, texts = inputs()
        if not envelopes:
            markup.empty_state("No envelopes yet", "Type a message, or upload a file of envelopes.")
            return
        if key is None:
            markup.empty_state("No key yet", "Upload the key file that sealed these envelopes.")
            return
        if st.session_state.wrong_key:
            key = state.remember("other_key", None, Key.generate)
        actions = st.container(horizontal=True)  # first, so that no button moves under a click
        model = st.session_state[corpus.models()[1]]
        if (picked := corpus.chosen(model, st.session_state.show_texts)) is None:
            return
        index = corpus.with_additions(picked)
        reconstructor = corpus.reconstructor(model, index)
        column = answers.key_column(index.columns)
        if reconstructor.exposure:
            choices.caption(in_app_terms(reconstructor.exposure))
        same = envelopes, key, index, model, st.session_state.lookup, st.session_state.level
        work = partial(run, reconstructor, envelopes, key, texts)
        results, seconds = state.remember("results", same, work)
        with actions:
            if engine.is_unfinished(index):
                results = codes.withheld(results)
            else:
                files.offer(reconstructor, results, bool(texts))
        messages.announce_refused([result.error for result in results])
        place = messages.pick(len(results))
        result, text = results[place], texts[place] if texts else None
        findings = answer(result, text, column, reconstructor.has_findings)
        if corpus.is_own() and "multilingual" in (result.error or ""):
            markup.notice("To do that here, set Reference encoder to Multilingual.")
        can_add = not findings and isinstance(envelopes[place], Envelope)
        if not index.settings.labelled:  # whose rows all need a label
            additions(text if can_add else None, result.text)
        if result.candidates and not findings:
            candidates(result, len(index), column)
            st.caption(f"An answer needs a cosine of {reconstructor.related_threshold:.2f}.")
        if result.status != "error":
            stages(seconds, len(results), len(index))
        with below, layout.plain_errors():
            if len(results) > 1:
                batch.show(results, texts, column, findings)
            comparison.show(envelopes[place], key, column)


layout.show_page(
    "reconstruct",
    "The model gets only an envelope and a key, and answers with codes or other corpus entries.",
    reconstruct,
)
