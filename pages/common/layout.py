"""The frame around every page."""

import base64
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import streamlit as st
from markupsafe import Markup
from streamlit.delta_generator import DeltaGenerator

from pages.common import engine, markup, state, tour, uploads
from pages.common.terms import in_app_terms
from stealth_model.errors import StealthError

_HERE = Path(__file__).parent
# A Material icon as the tab's icon would be fetched from Google.
_ICON = "data:image/svg+xml;base64," + base64.b64encode((_HERE / "icon.svg").read_bytes()).decode()
_PAGES = {
    "home": "home",
    "encrypt": "lock",
    "reconstruct": "search",
    "review": "fact_check",
    "coverage": "donut_large",
    "attacks": "swords",
    "alignment": "scatter_plot",
    "benchmarks": "speed",
}
# Streamlit keeps the scroll position from page to page, and a phone's sidebar open over the page.
# A browser runs the script again only when its comment changes.
_ARRIVE = Markup("""<script>{{ // {}
  document.querySelector("[data-testid=stMain]").scrollTo(0, 0);
  if (innerWidth < 768) {{
    const close = "[data-collapsed=false] [data-testid=stSidebarCollapseButton] button";
    document.querySelector(close)?.click();
  }}
}}</script>""")


def show_page(name: str, lead: str, body: Callable[[], None], title: str | None = None) -> None:
    st.set_page_config(f"{name.title()} · STEALTH", _ICON, "wide", initial_sidebar_state=230)
    uploads.keep_in_memory()
    state.start(name)
    st.html(_HERE / "style.css")
    _navigation(name)
    tour.banner(name)
    st.title(title or name.title())
    arrival = _ARRIVE.format(f"{name} {st.session_state.get('tour_step')}")
    st.html(markup.div("lead", lead) + arrival, unsafe_allow_javascript=True)
    with plain_errors():
        body()
    shared = engine.started()
    if st.session_state.pop("awaits_index", False) or not all(job.done for job in shared.jobs):
        with st.sidebar:
            _watch(shared)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show the cause of bad input here, and go on with the rest of the page."""
    try:
        yield
    except StealthError as error:
        markup.notice(in_app_terms(str(error)), "bad")


def views(name: str, bodies: Mapping[str, Callable[[], None]]) -> None:
    """Tabs, of which only the open one is computed.

    Streamlit forgets the open tab on a change of page, so the state `name` holds it too.
    """
    session, widget = st.session_state, f"{name}_tabs"
    if session.get(widget) != session[name]:
        session[widget] = session[name]
    tabs = st.tabs([*bodies], key=widget, on_change=lambda: session.update({name: session[widget]}))
    for tab, body in zip(tabs, bodies.values(), strict=True):
        if tab.open:
            with tab, plain_errors():
                body()


def workspace() -> tuple[DeltaGenerator, DeltaGenerator, DeltaGenerator]:
    """Input, outcome and settings. A phone shows them in that order, and a desk in two columns."""
    with st.container(key="workspace"):
        return st.container(), st.container(), st.container()


def confirmed(label: str, loss: str, action: Callable[[], None], icon: str | None = None) -> None:
    """A button for what cannot be undone. It says what would be lost, and asks first."""

    @st.dialog(f"{label}?")
    def ask() -> None:
        st.markdown(loss)
        with st.container(horizontal=True):
            answers = st.button("Go ahead", on_click=action), st.button("Cancel")
        if any(answers):
            st.rerun()

    if st.button(label, icon=icon):
        ask()


def _navigation(here: str) -> None:
    """Buttons, since a click on a link can overtake text that was just typed, and lose it."""
    with st.sidebar:
        markup.show("brand", Markup('<img src="{}" alt="">').format(_ICON), "STEALTH")
        with st.container(gap="xsmall"):
            for name, icon in _PAGES.items():
                key, icon = f"nav_{name}" + "_here" * (name == here), f":material/{icon}:"
                if st.button(name.title(), key, icon=icon, type="tertiary", width="stretch"):
                    st.switch_page("app.py" if name == "home" else f"pages/{name}.py")
        st.caption("Your texts, key and uploads stay in memory, and are never saved.")
        lost = "Your messages, uploads and key are forgotten. Envelopes need that key to open."
        confirmed("Reset everything", lost, _reset, icon=":material/restart_alt:")


def _reset() -> None:
    uploads.release_streamlits_copies()
    state.reset()


@st.fragment(run_every=1)
def _watch(shared: engine.Engine) -> None:
    if job := next((job for job in shared.jobs if job.failed), None):
        with plain_errors():
            job.result()
    elif job := next((job for job in shared.jobs if not job.done), None):
        job.show_progress()
        if shared.opening(shared.default_model).done:
            st.caption("Until a model's index is whole, it gives only categories.")
    else:
        st.rerun()  # ends the polling, and answers again from the whole index
