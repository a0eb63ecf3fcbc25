"""The frame around every page."""

import base64
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import streamlit as st
from markupsafe import Markup

from pages.common import engine, markup, state, tour, uploads
from pages.common.terms import in_app_terms
from stealth_model.errors import StealthError, wording

_HERE = Path(__file__).parent
# A Material icon as the tab's icon would be fetched from Google.
_ICON = "data:image/svg+xml;base64," + base64.b64encode((_HERE / "icon.svg").read_bytes()).decode()
_PAGES = {
    "encrypt": "lock",
    "reconstruct": "search",
    "coverage": "donut_large",
    "attacks": "swords",
    "alignment": "scatter_plot",
    "benchmarks": "speed",
}


@wording(in_app_terms)
def show_page(name: str, lead: str, body: Callable[[], None], title: str | None = None) -> None:
    st.set_page_config(f"{name.title()} · STEALTH", _ICON, "wide", initial_sidebar_state=230)
    uploads.keep_in_memory()
    state.start(name)
    st.html(_HERE / "style.css")
    _navigation()
    tour.banner(name)
    st.title(title or name.title())
    markup.show("lead", lead)
    with plain_errors():
        body()
    shared = engine.started()
    if not shared.finished:
        with st.sidebar:
            _watch(shared)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show the cause of bad input here, and go on with the rest of the page."""
    try:
        yield
    except StealthError as error:
        markup.notice(str(error), "bad")


def views(name: str, bodies: Mapping[str, Callable[[], None]]) -> None:
    """Tabs, of which only the open one is computed."""
    for tab, body in zip(
        st.tabs([*bodies], key=name, on_change="rerun"), bodies.values(), strict=True
    ):
        if tab.open:
            with tab, plain_errors():
                body()


def download(label: str, name: str, make: Callable[[], str | bytes]) -> None:
    """The file is made on the click. Made sooner, it would wait in a store that visitors share."""
    kind, icon = "application/octet-stream", ":material/download:"
    st.download_button(label, make, name, kind, on_click="ignore", icon=icon)


def _navigation() -> None:
    with st.sidebar:
        markup.show("brand", Markup('<img src="{}" alt="">').format(_ICON), "STEALTH")
        with st.container(gap="xsmall"):
            st.page_link("app.py", label="Home", icon=":material/home:")
            for name, icon in _PAGES.items():
                st.page_link(f"pages/{name}.py", label=name.title(), icon=f":material/{icon}:")
        st.caption("Your texts, key and uploads stay in memory, for this visit only.")
        st.button("Reset everything", icon=":material/restart_alt:", on_click=state.reset)


@st.fragment(run_every=1)
def _watch(shared: engine.Engine) -> None:
    if shared.error:
        markup.notice(shared.error, "bad")
    elif shared.finished:
        st.rerun()  # ends the polling, and answers again from the whole index
    else:
        engine.show_progress(shared)
        if shared.ready.is_set():
            st.caption("A model answers from the categories until its own index is whole.")
