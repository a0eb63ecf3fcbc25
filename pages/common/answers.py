"""How a result looks."""

from collections.abc import Sequence
from pathlib import Path

import streamlit as st
from markupsafe import Markup

from pages.common import markup
from pages.common.markup import Tone, div, tag
from pages.common.terms import in_app_terms
from stealth_model.answers.formats import format_for
from stealth_model.answers.results import Candidate, NoteFinding, Result

GRADES: dict[str, tuple[str, Tone, str]] = {
    "match": ("Match", "good", "The corpus holds this message, or one that reads the same."),
    "related": ("Related", "warn", "The nearest entry, not the message. A person should check it."),
    "no_match": ("No match", "plain", "Nothing in the corpus is close, so no entry is given."),
    "error": ("Refused", "bad", "Nothing was searched for."),
}
ASSERTIONS: dict[str, tuple[str, Tone]] = {
    "present": ("Present", "accent"),
    "absent": ("Absent", "plain"),
    "family": ("In the family", "warn"),
}


def grade(status: str) -> Markup:
    name, tone, _ = GRADES[status]
    return tag(name, tone)


def show(result: Result, column: str) -> None:
    """`column` is the corpus's `key_column`."""
    if result.findings is None or result.status == "error":
        st.html(_card(result, column))
        return
    markup.table(finding_headings(column), finding_rows(result, column), "findings")
    if any(one.confidence is not None for one in result.findings):
        st.caption(
            "Confidence is the chance that the code's category is right. It says nothing of the "
            "assertion. A person should check both."
        )
    elif any(one.entry for one in result.findings):
        st.caption("There is no confidence, as only the whole of ICD-10-CM has been calibrated.")


def _card(result: Result, column: str) -> Markup:
    """The answer, with the whole of its row."""
    _, tone, meaning = GRADES[result.status]
    head, fields = [grade(result.status)], []
    if result.score is not None:
        head.append(tag(f"cosine {result.score:.3f}"))
    if entry := result.entry:
        if result.confidence is not None:
            head.append(tag(f"{result.confidence:.0%} sure"))
        cells = ({"id": entry.id} if column == "id" else {}) | entry.fields
        fields = [(name, cell) for name, cell in cells.items() if cell and cell != entry.text]
    text = div("entry", result.text or in_app_terms(result.error) or "No answer")
    return div(
        f"answer {tone}", div("tags", *head), text, markup.pairs(fields), div("note", meaning)
    )


def key_column(columns: Sequence[str]) -> str:
    """The column that names an entry in a table: its code, or else the next best thing."""
    named = (c for name in ("code", "label", "category") for c in columns if c.lower() == name)
    return next(named, "id")


def code(entry: Candidate | None, column: str) -> Markup:
    return markup.unbroken(markup.shorten(entry.cell(column) or "", 30) if entry else "")


def headings(column: str) -> list[str]:
    return ["Grade", "Answer", column, "Cosine"]


def cells(result: Result, column: str) -> list[object]:
    text = result.text or in_app_terms(result.error)
    return [grade(result.status), text, code(result.entry, column), markup.meter(result.score)]


def finding_headings(column: str) -> list[str]:
    return ["Finding", column, "Assertion", "Confidence"]


def finding_rows(result: Result, column: str) -> list[list[object]]:
    """A row for each finding, or else one that says why there is none."""
    if result.status == "error":
        return [[in_app_terms(result.error), "", grade("error"), ""]]
    rows = [_finding(one, column) for one in result.findings or ()]
    if result.more_findings:
        rows.append(["The note has more findings than can be listed. Split it.", "", "", ""])
    return rows or [["No finding", "", "", ""]]


def _finding(finding: NoteFinding, column: str) -> list[object]:
    entry, assertion = finding.entry, tag(*ASSERTIONS[finding.assertion])
    if entry is None:
        return ["Something that the corpus has no entry for", "", assertion, ""]
    name = entry.fields.get("description") or entry.text  # an alias could pass for the note's words
    return [name, code(entry, column), assertion, markup.meter(finding.confidence, ".0%")]


def as_file(name: str, results: list[Result], columns: list[str], findings: bool) -> bytes:
    """What `stealth reconstruct --out NAME` would write. No CSV cell can run as a formula."""
    writer = format_for(Path(name))(columns, findings=findings)
    return writer.header() + b"".join(map(writer.line, results))
