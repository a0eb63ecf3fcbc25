"""One visit's codes, each with its evidence and the coder's decision."""

import re
from collections.abc import Callable
from functools import partial
from typing import Literal

import streamlit as st

from pages.common import markup, note, state
from pages.common.markup import Tone, div, tag
from pages.common.terms import in_app_terms
from pages.review_parts import code_search, progress
from pages.review_parts.progress import Review
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.worklist import Decision, Line, is_code
from stealth_model.errors import StealthError

_DECISIONS: dict[Decision, tuple[str, Tone]] = {
    "accept": ("Accepted", "good"),
    "reject": ("Rejected", "bad"),
    "replace": ("Replaced", "good"),
    "add": ("Added", "good"),
}
_SHOWN = 10
_LEAST_SURE = 0.5  # under this, the model's reading of a search is most often of half a word


def show(review: Review) -> None:
    if refusal := st.session_state.pop("refusal", None):
        markup.notice(in_app_terms(refusal), "bad")
    for index, line in enumerate(review.visit.lines):
        with st.container(border=True, key=f"code_{index}", gap="xsmall"):
            _describe(line, review.visit.note)
            _decide(review, index, line)
    if review.replacing is None:
        add = partial(review.visit.add, code_set=review.worklist.code_set)
        _search(review, "Add a code", add, [])


def _describe(line: Line, text: str | None) -> None:
    proposed = line.proposed
    evidence = proposed.evidence if proposed else None
    head = [note.pointer("code", evidence, line.code or (proposed and proposed.code))]
    if line.decision:
        name, tone = _DECISIONS[line.decision]
        was = f" {proposed.code}" if proposed and line.decision == "replace" else ""
        head.append(tag(name + was, tone))
    elif proposed and proposed.review:
        head.append(tag("Review", "warn") if proposed.billable else tag("Not billable", "bad"))
    if proposed and line.decision != "replace":
        head.append(markup.meter(proposed.confidence, ".0%"))
    words = div("context", markup.bold(markup.shorten(line.words))) if line.words else ""
    markup.show(
        f"line {line.decision or 'open'}",
        div("tags", *head),
        div("description", line.description),
        note.in_context(text, evidence) if text and evidence else words,
    )


def _decide(review: Review, index: int, line: Line) -> None:
    visit, code_set = review.visit, review.worklist.code_set
    replace = partial(visit.replace, index, code_set=code_set)
    others = [code for code, _ in line.proposed.alternatives] if line.proposed else []

    def button(label: str, icon: str, action: Callable[[], None]) -> None:
        # A click that arrives after its line has changed finds no button, and so does nothing.
        key = f"{label}_{review.place}_{index}_{line.code}"
        st.button(label, key, on_click=action, icon=f":material/{icon}:")

    # Undo stands apart from Accept, or a double click would cancel itself.
    side: Literal["left", "right"] = "right" if line.decision else "left"
    with st.container(horizontal=True, horizontal_alignment=side, gap="xsmall"):
        if review.replacing == index:
            button("Cancel", "close", partial(review.go, review.place))
        elif line.decision:
            button("Undo", "undo", partial(_change, review, visit.undo, index))
        else:
            button("Accept", "check", partial(_change, review, visit.accept, index))
            button("Reject", "close", partial(_change, review, visit.reject, index))
            button("Replace", "swap_horiz", partial(setattr, review, "replacing", index))
    if review.replacing == index:
        near = [*others, *code_search.neighbours(code_set, line.code or "")]
        _search(review, "Replace it with", replace, [code for code in near if code != line.code])
    elif line.needs_review:
        _offer(review, f"instead_{index}", others, replace, "or ")


def _search(review: Review, label: str, choose: Callable[[str], None], near: list[str]) -> None:
    """`near` is offered until something is typed."""
    key = f"query_{review.place}_{review.replacing}_{len(review.visit.lines)}"
    hint = "A code or some words"
    query = st.text_input(
        label, key=key, type="search", autocomplete="off", placeholder=hint, live=True
    ).strip()
    code_set = review.worklist.code_set
    if query:
        with st.spinner("Searching"):
            near = state.remember("search", query, lambda: _found(code_set, query))
    _offer(review, "found", near, choose)
    if len(set(near)) > _SHOWN:
        st.caption("There are more. Type a word, such as the side, or more of the code.")
    elif query and not near:
        st.caption(f"ICD-10-CM of {code_set.release} has no billable code with all of that.")


def _found(code_set: CodeSet, query: str) -> list[str]:
    """The model's reading comes first, since it knows names that the list lacks, such as CHF."""
    found = code_search.search(code_set, query, _SHOWN + 1)
    if is_code(query) or (reconstructor := progress.coder()) is None:
        return found
    [result] = progress.coded([query], reconstructor)
    read = [one for one in result.codes or () if one.confidence >= _LEAST_SURE or not found]
    others = [code for one in read for code, _ in one.alternatives]
    return [*(one.code for one in read), *found, *others]


def _offer(
    review: Review, name: str, codes: list[str], choose: Callable[[str], None], prefix: str = ""
) -> None:
    """A label is Markdown, so its words come from the code list, and never from an upload."""
    code_set = review.worklist.code_set
    if not (codes := list(filter(code_set.is_billable, dict.fromkeys(codes)))):
        return
    with st.container(key=f"offers_{name}", gap=None):
        for code in codes[:_SHOWN]:
            description = re.sub(r"[][*_~$<>]", r"\\\g<0>", code_set.description(code) or "")
            st.button(
                f"{prefix}**{code}** {description}",
                f"{name}_{review.place}_{code}",
                on_click=_change,
                args=(review, choose, code),
                type="tertiary",
                width="stretch",
                wrap=True,
            )


def _change(review: Review, change: Callable[..., None], argument: int | str) -> None:
    try:
        change(argument)
    except StealthError as error:
        state.update(refusal=str(error))
    else:
        review.replacing, review.is_saved = None, False
