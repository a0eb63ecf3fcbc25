"""The only way that a visitor's text reaches the screen.

Streamlit renders labels, captions, alerts and tables as Markdown, where a text could load a remote
image. Here `Markup.format` escapes whatever is not itself `Markup`.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import streamlit as st
from markupsafe import Markup

from stealth_model.answers.results import Assertion

Tone = Literal["good", "warn", "bad", "plain", "accent"]

_CELL_CHARACTERS = 240


def join(parts: Iterable[object]) -> Markup:
    return Markup("").join(map(Markup.escape, parts))


def div(classes: str, *content: object) -> Markup:
    return Markup('<div class="{}">{}</div>').format(classes, join(content))


def bold(text: object) -> Markup:
    return Markup("<b>{}</b>").format(text)


def tag(text: str, tone: Tone | Assertion = "plain") -> Markup:
    return Markup('<span class="tag {}">{}</span>').format(tone, text)


def with_code(text: str) -> Markup:
    """For the project's own sentences, which put `code` between backticks."""
    parts = enumerate(text.split("`"))
    return join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in parts)


def folded(summary: str, content: object) -> Markup:
    return Markup('<details class="note"><summary>{}</summary>{}</details>').format(
        summary, content
    )


def unbroken(text: str) -> Markup:
    return Markup('<span class="unbroken">{}</span>').format(text)


def pairs(fields: Iterable[tuple[str, str]]) -> Markup:
    """Names and values, none of them cut short."""
    items = join(Markup("<div><dt>{}</dt><dd>{}</dd></div>").format(*pair) for pair in fields)
    return Markup("<dl>{}</dl>").format(items) if items else items


def meter(score: float | None, digits: str = ".3f") -> Markup:
    if score is None:
        return Markup("")
    bar = Markup('<span class="meter"><i style="--share:{:.0%}"></i>{}</span>')
    return bar.format(max(score, 0), format(score, digits))


def shorten(text: str, most: int = _CELL_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def card(title: str, note: object) -> Markup:
    return div("card", bold(title), div("note", note))


def figure(label: str, value: str, note: str = "", tone: Tone | None = None) -> Markup:
    classes = f"card toned {tone}" if tone else "card"
    return div(classes, div("label", label), div("figure", value), div("note", note))


def show(classes: str, *content: object) -> None:
    st.html(div(classes, *content))


def figures(*cards: Markup) -> None:
    show("cards figures", *cards)


def notice(text: str, tone: Tone = "accent") -> None:
    """A screen reader announces it."""
    frame = Markup('<div role="{}" class="notice {}">{}</div>')
    st.html(frame.format("alert" if tone == "bad" else "status", tone, with_code(text)))


def script(code: str, name: str) -> None:
    """The app's own JavaScript, never a visitor's text. It takes no room on the page."""
    hidden = f"<style>:has(> .st-key-script_{name}) {{ display: none; }}</style>"
    with st.container(key=f"script_{name}"):
        st.html(f"{hidden}<script>{code}</script>", unsafe_allow_javascript=True)


def empty_state(title: str, hint: str) -> None:
    show("empty", bold(title), div("note", with_code(hint)))


def table(columns: Sequence[object], rows: Iterable[Sequence[object]], classes: str = "") -> None:
    """Where the columns would not fit, as on a phone, each cell stands under its own heading."""
    head = join(Markup('<th class="label">{}</th>').format(name) for name in columns)
    names = [Markup.escape(name).striptags() for name in columns]
    body = join(Markup("<tr>{}</tr>").format(join(map(_cell, names, row))) for row in rows)
    whole = Markup("<table><thead><tr>{}</tr></thead><tbody>{}</tbody></table>").format(head, body)
    frame = Markup('<div class="{}" style="--columns:{}">{}</div>')
    st.html(frame.format(f"rows {classes}".strip(), len(columns), whole))


def _cell(name: str, value: object) -> Markup:
    if not isinstance(value, Markup):
        value = "" if value is None else shorten(str(value))
    return Markup('<td data-label="{}">{}</td>').format(name, value)
