"""A note with its findings marked. Pointing at a code lights up that code's words."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import streamlit as st
from markupsafe import Markup

from pages.common import markup
from pages.common.markup import div
from stealth_model.answers.results import Assertion, Evidence, NoteFinding

ASSERTIONS: dict[Assertion, str] = {
    "present": "Present",
    "absent": "Absent",
    "possible": "Possible",
    "historical": "In the past",
    "family": "In the family",
}
_AROUND = 70  # characters before a code's words, and half of those after them


@dataclass
class _Mention:
    assertion: Assertion | None = None
    """None where only a code points, as in a worklist, which keeps no findings."""
    entry: str = ""
    codes: list[str] = field(default_factory=list)


def prepare() -> None:
    """Once on any page that shows a note."""
    st.html(Path(__file__).with_suffix(".css"))
    markup.script(Path(__file__).with_suffix(".js").read_text(), "note")


def show(
    text: str, findings: Sequence[NoteFinding], codes: Iterable[tuple[str, Evidence | None]]
) -> None:
    mentions = {_span(one.evidence): _mention(one) for one in findings if one.evidence}
    for code, evidence in codes:
        if evidence:
            mentions.setdefault(_span(evidence), _Mention()).codes.append(code)
    legend = [Markup('<mark class="{}">{}</mark>').format(*pair) for pair in ASSERTIONS.items()]
    words = Markup('<div tabindex="0" role="region" aria-label="The note" class="words">{}</div>')
    markup.show(
        "marked",
        div("legend", *legend) if findings else "",
        words.format(markup.join(_marked(text, mentions))),
    )


def pointer(classes: str, evidence: Evidence | None, *content: object) -> Markup:
    """Pointing at the row or card that holds this, or focusing it, shows `evidence` in the note."""
    if evidence is None:
        return div(classes, *content)
    tag = Markup('<div tabindex="0" data-evidence="{} {}" class="{}">{}</div>')
    return tag.format(*_span(evidence), classes, markup.join(content))


def in_context(text: str, evidence: Evidence) -> Markup:
    """The words with the rest of their line, which is often all that a coder needs to read."""
    start, end = _characters(text, _span(evidence))
    before, after = text[:start].rpartition("\n")[2], text[end:].partition("\n")[0]
    if not re.search(r"\w", before + after):  # a heading, which the line under it explains
        after = " ".join(text[end:].splitlines()[:2])
    if len(before) > _AROUND:
        before = f"…{before[-_AROUND:].split(' ', 1)[-1]}"
    if len(after) > 2 * _AROUND:
        after = f"{after[: 2 * _AROUND].rsplit(' ', 1)[0]}…"
    return div("context", before, markup.bold(markup.shorten(text[start:end])), after)


def _span(evidence: Evidence) -> tuple[int, int]:
    return evidence.start, evidence.end


def _characters(text: str, span: tuple[int, int]) -> tuple[int, int]:
    octets = text.encode()
    start, end = (len(octets[:offset].decode(errors="ignore")) for offset in span)
    return start, end


def _mention(finding: NoteFinding) -> _Mention:
    return _Mention(finding.assertion, finding.entry.text if finding.entry else "")


def _marked(text: str, mentions: dict[tuple[int, int], _Mention]) -> Iterator[object]:
    """Every character once, even where mentions overlap."""
    mark = Markup('<mark data-span="{} {}" title="{}" class="{}">{}</mark>')
    chip = Markup('<span data-code="{}" class="chip"></span>')  # so a copy of the note lacks it
    done = 0
    for span, one in sorted(mentions.items()):
        start, end = (max(done, place) for place in _characters(text, span))
        about = ": ".join(filter(None, [one.assertion and ASSERTIONS[one.assertion], one.entry]))
        content = markup.join([text[start:end], *map(chip.format, one.codes)])
        yield text[done:start]
        yield mark.format(*span, about, one.assertion or "cited", content)
        done = end
    yield text[done:]
