"""The ten-minute tour. Each step opens a page with sample inputs filled in."""

from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from pages.common import state
from pages.common.state import SAMPLES


@dataclass(frozen=True)
class Step:
    page: str
    title: str
    task: str
    inputs: dict[str, Any] = field(default_factory=dict)


STEPS = [
    Step(
        "encrypt",
        "See what a weak cipher shows",
        "This text repeats itself, and under `aes-ecb` so does its ciphertext. Switch the scheme "
        "to `aes-gcm` and the pattern goes. Then turn padding on, as it is by default.",
        {"text": SAMPLES["Repetitive"], "scheme": "aes-ecb", "pad": False},
    ),
    Step(
        "reconstruct",
        "Code a note from its ciphertext",
        "With `clinical`, the visit's codes come first. Point at one to see its words in the "
        "note, which also marks what is absent, past, possible or in the family. Choose the "
        "sample *In the corpus* and *One entry*, and that comes back exactly.",
    ),
    Step(
        "reconstruct",
        "Only the corpus can come out",
        "Nothing in a list of diseases is near this message. Put the sentence in the corpus and "
        "it is a match. Take it out, and it is gone again.",
        {"text": SAMPLES["Off topic"], "answer_with": "One entry"},
    ),
    Step(
        "reconstruct",
        "Try a wrong key",
        "A wrong key is refused before the model sees anything. Switch it off to get the answer.",
        {"text": SAMPLES["In the corpus"], "wrong_key": True},
    ),
    Step(
        "reconstruct",
        "Compare the models",
        "Scroll down: `full` agrees with decrypt-then-embed, and the paper's network is lost.",
        {"text": SAMPLES["In the corpus"], "answer_with": "One entry", "compare": True},
    ),
    Step(
        "review",
        "Review as a coder",
        "Code the sample visits. Reject one code, replace another, and download the worklist.",
    ),
    Step(
        "coverage",
        "See what coverage costs",
        "Lower the coverage and exact answers fall with it. Lower the threshold, and silence "
        "turns into answers, some of them wrong.",
    ),
    Step(
        "attacks",
        "See what leaks",
        "Pick an adversary, rerun the attack, and switch a defence on. Then shred a subject.",
    ),
    Step(
        "alignment",
        "Look inside",
        "Under `full`, the embeddings of ciphertext and of plaintext coincide. Now pick `paper`.",
    ),
    Step("benchmarks", "Check the claims", "Each claim of the paper stands beside a measurement."),
]


def go(number: int) -> None:
    step, session = STEPS[number], st.session_state
    session.setdefault("before_tour", {name: session[name] for name in state.DEFAULTS})
    _fill_in(state.DEFAULTS | step.inputs)
    state.update(tour_step=number)
    st.switch_page(f"pages/{step.page}.py")


def banner(page: str) -> None:
    if (number := st.session_state.get("tour_step")) is None:
        return
    step = STEPS[number]
    with st.container(border=True, key="tour", gap="xsmall"):
        st.markdown(f"**Tour {number + 1} of {len(STEPS)}: {step.title}.** {step.task}")
        with st.container(horizontal=True, vertical_alignment="center"):
            if page != step.page and st.button("Return to this step", type="primary"):
                go(number)
            if number and st.button("Back"):
                go(number - 1)
            last = number == len(STEPS) - 1
            if not last and st.button("Next", type="primary"):
                go(number + 1)
            st.button("End the tour", type="primary" if last else "tertiary", on_click=_end)
            st.caption("Your own messages and settings come back at the end.")


def _fill_in(inputs: dict[str, Any]) -> None:
    state.replace_text(inputs["text"])
    state.update(**inputs)


def _end() -> None:
    if before := st.session_state.pop("before_tour", None):
        _fill_in(before)
    state.update(tour_step=None)
