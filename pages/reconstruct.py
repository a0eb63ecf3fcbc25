"""The main job: envelopes and a key in, graded corpus entries out."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import altair as alt
import pandas as pd
import streamlit as st

from pages.common import (
    answers,
    charts,
    corpus,
    downloads,
    layout,
    markup,
    messages,
    state,
    uploads,
)
from pages.common.terms import in_app_terms
from pages.reconstruct_parts import comparison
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
    models, name = corpus.models()
    st.caption(models[state.choose("Model", list(models), name)])
    lookups = "`scan` reads every vocabulary entry and corpus row, so no address depends on the "
    lookups += "text, beyond its size. `table` is quicker, and hides none."
    state.choose("Lookup", ["scan", "table"], "lookup", help=lookups)
    st.toggle("Use a wrong key", **state.kept("wrong_key"))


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


def wants_findings(reconstructor: "Reconstructor") -> bool:
    if not reconstructor.has_findings:
        st.caption("This gives one entry a message. Only `clinical` lists a note's findings.")
        return False
    return state.choose("Answer with", ["Every finding", "One entry"], "answer_with") != "One entry"


def run(
    reconstructor: "Reconstructor", envelopes: Envelopes, key: AnyKey, findings: bool
) -> tuple[list[Result], dict[str, float]]:
    with st.spinner("Reconstructing"):
        results = list(reconstructor.reconstruct(envelopes, key, findings=findings))
    return results, reconstructor.seconds


def additions(text: str | None, answer: str | None) -> None:
    added = corpus.added()
    with st.container(horizontal=True):
        if text in added:
            rest = tuple(other for other in added if other != text)
            label, icon = "Take this sentence out of the corpus", ":material/remove:"
            st.button(label, icon=icon, on_click=corpus.set_added, args=(rest,))
        elif text and text != answer:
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


def batch(results: list[Result], texts: list[str], column: str, findings: bool) -> None:
    st.header("The whole batch")
    named = zip(texts or [result.id or "" for result in results], results, strict=True)
    first = "Message" if texts else "Id"
    if findings:
        rows = (
            ["" if number else name, *row]
            for name, result in named
            for number, row in enumerate(answers.finding_rows(result, column))
        )
        markup.table([first, *answers.finding_headings(column)], rows)
        return
    counts: Counter[str] = Counter(result.status for result in results)
    grades = answers.GRADES.items()
    markup.figures(*(markup.figure(n, str(counts[s]), tone=tone) for s, (n, tone, _) in grades))
    markup.table(
        [first, *answers.headings(column)],
        ([name, *answers.cells(result, column)] for name, result in named),
    )


def reconstruct() -> None:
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
        if (picked := corpus.chosen(model)) is None:
            return
        index = corpus.with_additions(picked)
        reconstructor = corpus.reconstructor(model, index)
        column = answers.key_column(index.columns)
        with entry:
            findings = wants_findings(reconstructor)
        if reconstructor.exposure:
            choices.caption(in_app_terms(reconstructor.exposure))
        same = envelopes, key, index, model, st.session_state.lookup, findings
        answer = partial(run, reconstructor, envelopes, key, findings)
        results, seconds = state.remember("results", same, answer)
        with actions:
            for label, name in (("Results as CSV", "results.csv"), ("JSON Lines", "results.jsonl")):
                make = partial(answers.as_file, name, results, index.columns, findings)
                downloads.offer(label, name, make)
        place = messages.pick(len(results))
        result = results[place]
        answers.show(result, column)
        if corpus.is_own() and "multilingual" in (result.error or ""):
            markup.notice("To do that here, set Reference encoder to Multilingual.")
        can_add = texts and not findings and isinstance(envelopes[place], Envelope)
        additions(texts[place] if can_add else None, result.text)
        if result.candidates and not findings:
            candidates(result, len(index), column)
        if result.status != "error":
            stages(seconds, len(results), len(index))
        with below, layout.plain_errors():
            if len(results) > 1:
                batch(results, texts, column, findings)
            comparison.show(envelopes[place], key, column)


layout.show_page(
    "reconstruct",
    "The model gets only an envelope and a key, and answers with entries of the corpus.",
    reconstruct,
)
