"""How a visit's codes look."""

from dataclasses import replace
from datetime import date

import streamlit as st
from markupsafe import Markup

from pages.common import engine, markup, note, state
from pages.common.markup import div, tag
from stealth_model.answers.results import Code, Evidence, Result

HEADINGS = ["Code", "Description", "Confidence"]
CROWDED = "The note has more findings than there is room for. Split it, or some may be missed."


def show(result: Result, text: str | None = None) -> None:
    """With the note's `text`, that follows, marked up."""
    st.subheader("The visit's codes")
    if result.codes:
        markup.table(HEADINGS, map(row, result.codes), "codes")
    else:
        markup.show("codes", markup.card("No code", why_none(result)))
    if text and (result.findings or result.codes):
        proposed = ((code.code, code.evidence) for code in result.codes or ())
        note.show(text, result.findings or (), proposed)
    footnote()


def withheld(results: list[Result]) -> list[Result]:
    """For an unfinished index, whose codes would look whole and often be wrong. It says so."""
    markup.notice(
        "The index is still being built, so these answers are only ICD categories, and may "
        "change. Billable codes and downloads come once it is whole.",
        "warn",
    )
    state.update(awaits_index=True)  # it may have become whole while this run was answering
    return [replace(result, codes=None, code_set=None) for result in results]


def footnote() -> None:
    own = engine.started().code_set
    ended = tag(f"Ended on {own.last_day}", "warn") if date.today() > own.last_day else ""
    markup.show(
        "note release",
        div("tags", tag(f"ICD-10-CM of {own.release}"), ended),
        "These are proposals for a person to review. Confidence is the chance that the whole code "
        "is right.",
        markup.with_code(" For a later release, use `stealth demo --code-set`.") if ended else "",
    )


def row(code: Code) -> list[object]:
    billable = div("note unbroken", "Billable") if code.billable else tag("Not billable", "bad")
    about = [div("description", code.description), evidence(code.evidence)]
    sure = [markup.meter(code.confidence, ".0%")]
    if code.review:
        sure.append(div("tags", tag("Review", "warn")))
        about += [
            div("note alternative", "or ", markup.bold(other), f" {description}")
            for other, description in code.alternatives
        ]
    name = [note.pointer("code", code.evidence, code.code), billable]
    return [*map(markup.join, (name, about, sure))]


def evidence(place: Evidence | None) -> Markup:
    """The words, or for an envelope whose text the app does not hold, where they stand."""
    if place is None:
        return Markup("")
    words = f"“{place.words}”" if place.words else f"Bytes {place.start:,} to {place.end:,}"
    return div("note evidence", markup.shorten(words))


def why_none(result: Result) -> str:
    said = {finding.assertion for finding in result.findings or ()}
    if not said:
        return "No diagnosis or symptom was found in this message."
    if said <= {"absent", "possible"}:
        return "The note only denies or doubts what it names, and that is never coded."
    return "Nothing that the visit addresses could be given a code. Check the findings."
