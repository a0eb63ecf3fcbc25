"""How a result looks."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from pages.common import markup
from pages.common.markup import Tone, div, tag

if TYPE_CHECKING:
    from stealth_model.pipeline import Candidate, Result

GRADES: dict[str, tuple[str, Tone, str]] = {
    "match": ("Match", "good", "The corpus holds this message, or one that reads the same."),
    "related": ("Related", "warn", "The nearest entry, not the message. A person should check it."),
    "no_match": ("No match", "plain", "Nothing in the corpus is close, so no entry is given."),
    "error": ("Refused", "bad", "Nothing was searched for."),
}
_SAID = {("billable", "true"): "billable", ("billable", "false"): "not billable"}


def grade(status: str) -> Markup:
    name, tone, _ = GRADES[status]
    return tag(name, tone)


def card(result: "Result") -> Markup:
    _, tone, meaning = GRADES[result.status]
    head = [grade(result.status)]
    if result.score is not None:
        head.append(tag(f"cosine {result.score:.3f}"))
    if result.confidence is not None and result.entry:
        head.append(tag(f"{result.confidence:.0%} sure"))
    if result.entry:
        head += [tag(markup.shorten(cell, 40)) for cell in details(result.entry)[:3]]
    text = result.text or result.error or "No answer"
    return div(f"answer {tone}", div("tags", *head), div("entry", text), div("note", meaning))


def details(candidate: "Candidate") -> list[str]:
    """The row's other columns, such as its code."""
    cells = (_SAID.get(pair, pair[1]) for pair in candidate.fields.items())
    return [cell for cell in cells if cell and cell != candidate.text]


def cells(result: "Result") -> list[object]:
    """Grade, answer and cosine, for a table."""
    return [grade(result.status), result.text or result.error, markup.meter(result.score)]


def file_maker(name: str, results: list["Result"], columns: list[str]) -> Callable[[], bytes]:
    """What `stealth reconstruct --out NAME` would write. No CSV cell can run as a formula."""
    from stealth_model.answers.formats import format_for

    writer = format_for(Path(name))(columns)
    return lambda: writer.header() + b"".join(map(writer.line, results))
