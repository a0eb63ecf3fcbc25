"""A coder's desk: visits in, decisions on their codes, and files for the record system out."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

from pages.common import codes, downloads, layout, markup, note, uploads
from pages.common.jobs import Job
from pages.common.markup import div, tag
from pages.common.terms import in_app_terms
from pages.review_parts import intake, lines
from pages.review_parts.progress import Review
from stealth_model.coding.exports import to_csv, to_ndjson, to_xlsx
from stealth_model.coding.worklist import Worklist

PARTS = Path(__file__).with_name("review_parts")
FILES: dict[str, tuple[str, Callable[[Worklist], bytes]]] = {
    "Worklist": ("coded.xlsx", to_xlsx),
    "CSV": ("coded.csv", to_csv),
    "FHIR": ("coded.ndjson", to_ndjson),
}


def heading(review: Review) -> None:
    visits, filing = review.worklist.visits, review.worklist.filing
    keys = filing.keys or [review.worklist.columns.id or ""]

    def name(place: int) -> str:
        cells = (visits[place].cells.get(key) for key in keys)
        known = (markup.shorten(cell, 30) for cell in cells if cell)
        return " · ".join([f"Visit {place + 1:,} of {review.total:,}", *known])

    # A browser sends back the label that it last saw, which must not undo a step made since.
    key = f"place_{review.place}_{hash(filing)}"
    with st.container(key="visit", horizontal=True, vertical_alignment="center"):
        st.selectbox(
            "Visit",
            range(len(visits)),
            index=review.place,
            format_func=name,
            key=key,
            on_change=lambda: review.go(st.session_state[key]),
            label_visibility="collapsed",
        )
        st.progress(review.finished / review.total, f"{review.finished:,} of {review.total:,} done")


def visit(review: Review) -> None:
    one = review.visit
    with st.container(key="desk"):
        decisions, reading = st.container(), st.container()
    with decisions:
        if review.finished == review.total:
            markup.notice("Every visit is done. Download the files below.", "good")
        if one.problem:
            markup.notice(in_app_terms(one.problem), "bad" if one.result.error else "warn")
        lines.show(review)
    with reading:
        if one.note is None:
            markup.empty_state("No note", "This worklist was made from envelopes, and has no text.")
        elif one.note.strip():
            cited = ((o.code, o.proposed.evidence) for o in one.lines if o.code and o.proposed)
            note.show(one.note, one.result.findings or (), cited)


def steps(review: Review) -> None:
    """They stay at the foot of the window, so that a thumb need not look for them."""
    place, decided = review.place, [line.decision for line in review.visit.lines]
    if place not in review.open_places:
        label = "Next open visit"
    elif left := decided.count(None):  # counted, since a phone may not show them all
        label = "Accept the rest" if any(decided) else f"Accept {left} code{'s' * (left > 1)}"
    else:
        label = "Leave with no code"

    def step(label: str, key: str, to: int) -> None:
        outside = not 0 <= to < len(review.worklist.visits)
        st.button(label, label, on_click=review.go, args=(to,), disabled=outside, shortcut=key)

    with st.bottom, st.container(key="steps", horizontal=True, horizontal_alignment="center"):
        step("Previous", "Left", place - 1)
        st.button(
            label,
            f"finish_{place}",
            on_click=review.finish,
            args=(place,),
            type="primary",
            disabled=not review.open_places,
            shortcut="A",
        )
        step("Next", "Right", place + 1)


def files(review: Review) -> None:
    def made(write: Callable[[Worklist], bytes]) -> bytes:
        content = write(review.worklist)
        review.is_saved |= write is to_xlsx
        return content

    st.header("Hand it on")
    markup.show(
        "note release",
        div("tags", *loose_ends(review)),
        "The worklist holds your decisions, and uploading it here continues the work. The CSV has "
        "each visit's codes as they stand. FHIR marks each code as confirmed, unconfirmed or "
        "entered in error, and has nothing for a visit that never had a code.",
    )
    intake.filing_pickers(review.worklist)
    buttons = st.container(horizontal=True)
    for label, (name, write) in FILES.items():
        with layout.plain_errors(), buttons:
            downloads.offer(label, name, partial(made, write))
    with buttons:
        lost = "Its decisions are forgotten, unless you have downloaded the worklist."
        layout.confirmed("Close this file", lost, partial(uploads.drop, intake.SLOT))


def loose_ends(review: Review) -> list[object]:
    if len(visits := review.worklist.visits) < review.total:
        return []
    counts = {
        "Codes still undecided": sum(not line.decision for one in visits for line in one.lines),
        "Visits with no code": sum(not one.standing for one in visits),
    }
    return [tag(f"{name}: {count:,}", "warn") for name, count in counts.items() if count]


@st.fragment(run_every=1)
def still_coding(review: Review, job: Job[None], caught_up_at: int | None) -> None:
    """Only a coder who has caught up gets a new page, since that would cut a download short."""
    if not job.done:
        job.show_progress()
    if caught_up_at and caught_up_at < len(review.worklist.visits):
        st.rerun()


def desk(review: Review) -> None:
    visits, job = review.worklist.visits, review.coding
    if job and any(downloads.is_asked(name) for name, _ in FILES.values()):
        with st.bottom:  # which is in view
            job.watch()
    elif job and not visits:
        with st.spinner("Coding the first visits"):
            while not (visits or job.done):
                time.sleep(0.05)
    shown = len(visits)
    heading(review)
    visit(review)
    steps(review)
    with st.container():  # which keeps the place, so that the buttons below keep theirs
        if job and shown < review.total:
            is_caught_up = review.place + 1 == shown or not review.open_places
            still_coding(review, job, shown if is_caught_up else None)
    files(review)
    codes.footnote()


def page() -> None:
    note.prepare()
    st.html(PARTS / "desk.css")
    review = None
    with layout.plain_errors():
        if review := intake.review():
            desk(review)
    now = review and {"place": review.place, "line": review.replacing, "saved": review.is_saved}
    markup.script(f"({(PARTS / 'desk.js').read_text()})({json.dumps(now)})", "desk")


layout.show_page(
    "review", "Decide on each visit's codes, and hand them to the record system.", page
)
