"""What belongs to one visitor. All of it lives in their session, in memory, and nowhere else."""

from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

import streamlit as st

from stealth_model.attacks import ATTACKS
from stealth_model.crypto import DEFAULT_SCHEME, Key

T = TypeVar("T")

# A language model wrote the note.
NOTE = """\
Cough and wheezing for 3 days.
Negative for:
- fever
- chest pain
History of kidney stones.
Mother had breast cancer.

Assessment:
1. Asthma exacerbation. Possible pneumonia.
2. Type 2 diabetes, on metformin.
3. Hyperlipidemia."""
BATCH = """\
Migraine and high blood pressure
Denies chest pain
trouble sleeping
Family history of colon cancer
The parcel never arrived"""
SAMPLES = {
    "A note": NOTE,
    "In the corpus": "Type 2 diabetes mellitus",
    "In other words": "broken thigh bone",
    "Off topic": "Please move Thursday's budget meeting to noon",
    "Repetitive": ("blood test: ok. " * 3 + "blood test: BAD " + "x-ray: all fine ") * 4 + "Done.",
}

DEFAULTS: dict[str, Any] = {
    "text": NOTE,
    "one_a_line": False,
    "text_source": "Type",
    "scheme": DEFAULT_SCHEME,
    "variants": 1,
    "pad": True,
    "envelope_source": "From Encrypt",
    "corpus_source": "Built in",
    "reference": "Default",
    "added": (),
    "answer_with": "Every finding",
    "model": "full",
    "icd_model": "clinical",
    "lookup": "scan",
    "level": None,
    "show_texts": False,
    "wrong_key": False,
    "compare": False,
    "coverage": 50,
    "threshold": 0.8,
    "attacks_view": "Adversaries",
    "attack": "inversion",
    **{f"defence_{attack.defence}": False for attack in ATTACKS.values() if attack.defence},
    "defence_padding": True,  # as in `encrypt`
    "shredded": [],
    "alignment_view": "Diagnostics",
    "aligned_model": "full",
    "aligned_scheme": DEFAULT_SCHEME,
    "benchmarks_view": "Claims",
}
"""Every choice that a step of the tour relies on."""


def start(page: str) -> None:
    """Any page may be the first that a visitor opens."""
    for name, value in DEFAULTS.items():
        st.session_state.setdefault(name, value)
    st.session_state.setdefault("master_key", Key.generate())
    if st.session_state.get("page") != page:
        # A widget that two pages have would otherwise start empty on the second.
        update(page=page, **{name: st.session_state[name] for name in DEFAULTS})


def kept(name: str) -> dict[str, Any]:
    """Arguments for a widget whose value survives a change of page."""
    return {"key": name, "persist_state": "session"}


def choose(label: str, options: list[Any], name: str, **more: Any) -> Any:
    """A row of buttons, of which exactly one is chosen."""
    if st.session_state.get(name) not in options:
        st.session_state[name] = options[0]
    return st.segmented_control(label, options, required=True, **kept(name), **more)


def update(**values: Any) -> None:
    st.session_state.update(values)


def is_sample(text: str) -> bool:
    return text in (*SAMPLES.values(), BATCH)


def replace_text(text: str) -> None:
    """Fill the text box. Everything that the visitor typed there is kept, in `own_texts`."""
    typed, own = st.session_state.text, st.session_state.setdefault("own_texts", [])
    if typed.strip() and not is_sample(typed) and typed not in own:
        own.append(typed)
    update(text=text)


def reset() -> None:
    """Forget the visitor's texts, key, uploads and settings."""
    st.session_state.clear()
    update(**DEFAULTS)


def remember(
    name: str,
    inputs: object,
    compute: Callable[[], T],
    memory: MutableMapping[Any, Any] | None = None,
) -> T:
    """The latest `compute()` of this name, unless `inputs` have changed since.

    It stands in for Streamlit's caches, which all visitors share.
    """
    memory = st.session_state.setdefault("memory", {}) if memory is None else memory
    if name not in memory or memory[name][0] != inputs:
        memory[name] = inputs, compute()
    return memory[name][1]


def forget() -> None:
    """Drop what `remember` holds, any of which may come from a file that is gone."""
    st.session_state.pop("memory", None)
