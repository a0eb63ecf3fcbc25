"""What belongs to one visitor. All of it lives in their session, in memory, and nowhere else."""

from collections.abc import Callable
from typing import Any, TypeVar

import streamlit as st

from stealth_model.crypto import DEFAULT_SCHEME, Key

T = TypeVar("T")

SAMPLES = {
    "In the corpus": "Type 2 diabetes mellitus",
    "In other words": "my kidneys have been failing for years",
    "Off topic": "Please move Thursday's budget meeting to noon",
    "Repetitive": ("blood test: ok. " * 3 + "blood test: BAD " + "x-ray: all fine ") * 4 + "Done.",
    "A batch": "Asthma\nbroken thigh bone\nMigraine\nThe parcel never arrived\ntrouble sleeping",
}

DEFAULTS: dict[str, Any] = {
    "text": SAMPLES["In other words"],
    "text_source": "Type",
    "scheme": DEFAULT_SCHEME,
    "variants": 1,
    "pad": False,
    "envelope_source": "From Encrypt",
    "corpus_source": "Built in",
    "added": (),
    "model": "full",
    "icd_model": "clinical",
    "lookup": "scan",
    "wrong_key": False,
    "compare": False,
    "coverage": 50,
    "threshold": 0.8,
    "attack": "inversion",
    "tour_step": None,
}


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


def reset() -> None:
    """Forget the visitor's texts, key, uploads and settings."""
    st.session_state.clear()
    update(**DEFAULTS)


def remember(name: str, inputs: object, compute: Callable[[], T]) -> T:
    """The latest `compute()` of this name, unless `inputs` have changed since.

    It stands in for Streamlit's caches, which all visitors share.
    """
    memory = st.session_state.setdefault("memory", {})
    if name not in memory or memory[name][0] != inputs:
        memory[name] = inputs, compute()
    return memory[name][1]
