"""How a result looks."""

from collections.abc import Sequence

import streamlit as st
from markupsafe import Markup

from pages.common import codes, markup, note
from pages.common.markup import Tone, div, tag
from pages.common.terms import in_app_terms
from stealth_model.answers.results import Candidate, NoteFinding, Result, Status
from stealth_model.data.tables import fold

GRADES: dict[Status, tuple[str, Tone, str]] = {
    "match": ("Match", "good", "The corpus holds this message, or one that reads the same."),
    "related": ("Related", "warn", "The nearest entry, not the message. A person should check it."),
    "review": ("For review", "warn", "The nearest entry is more likely wrong than right."),
    "no_match": ("No match", "plain", "Nothing in the corpus is close, so no entry is given."),
    "error": ("Refused", "bad", "Nothing was searched for."),
}
_ANSWER_NAMES = ("answer", "answers", "a", "response", "reply")


def grade(result: Result) -> Markup:
    name, tone, _ = GRADES[result.status]
    return tag("No single entry", "accent") if _why_no_entry(result) else tag(name, tone)


def _why_no_entry(result: Result) -> str | None:
    """For a note that was understood, and that one entry would misreport."""
    said = [one.assertion for one in result.findings or () if one.status != "no_match"]
    if result.status != "no_match" or not said:
        return None
    if "present" not in said:
        return "The note names nothing that the patient has now"
    return "The note has several findings" if len(said) > 1 else None


def show_findings(result: Result, column: str) -> None:
    """`column` is the corpus's `key_column`."""
    if not result.findings:
        show_entry(result, column)
        return
    markup.table(finding_headings(column), finding_rows(result, column), "findings")
    addressed = "is in the note's assessment" if result.assessed else "is not absent"
    sure = "Confidence is the chance that the category is right, and says nothing of the assertion."
    if all(one.confidence is None for one in result.findings):
        sure = "There is no confidence, as this index has not been calibrated."
    st.caption(f"The visit addresses what {addressed}. {sure}")


def show_entry(result: Result, column: str) -> None:
    """The answer to the whole message, with the whole of its row."""
    _, tone, meaning = GRADES[result.status]
    head, fields = [grade(result)], []
    if _why_no_entry(result):
        tone, meaning = "accent", "One entry would misreport it. Its findings are the answer."
    elif result.score is not None:
        head.append(tag(f"cosine {result.score:.3f}"))
    if entry := result.entry:
        if result.confidence is not None:
            head.append(tag(f"{result.confidence:.0%} sure"))
        cells = ({"id": entry.id} if column == "id" else {}) | entry.fields
        fields = [(name, cell) for name, cell in cells.items() if cell and cell != entry.text]
    text = div("entry", _text(result) or "No answer")
    markup.show(
        f"answer {tone}", div("tags", *head), text, markup.pairs(fields), div("note", meaning)
    )


def _text(result: Result) -> str:
    held = "Held back for a person to choose" * (result.status == "review")
    return result.text or in_app_terms(result.error) or _why_no_entry(result) or held


def key_column(columns: Sequence[str]) -> str:
    """The column that names an entry in a table: its code, or else the next best thing."""
    named = (c for name in ("code", "label", "category") for c in columns if c.lower() == name)
    return next(named, "id")


def code(entry: Candidate | None, column: str) -> Markup:
    return markup.unbroken(markup.shorten(entry.cell(column) or "", 30) if entry else "")


def headings(column: str) -> list[str]:
    return ["Grade", "Answer", column, "Confidence", "Cosine"]


def cells(result: Result, column: str) -> list[object]:
    sure = markup.meter(result.confidence, ".0%") if result.candidates else ""
    about = _about(result.entry, column) if result.entry else _text(result)
    return [grade(result), about, code(result.entry, column), sure, markup.meter(result.score)]


def _about(entry: Candidate, column: str) -> Markup:
    """A FAQ's answer above its question, or else the entry above the rest of its row."""
    rest = {
        name: cell
        for name, cell in entry.fields.items()
        if cell and cell != entry.text and name not in (column, "billable")
    }
    if name := next((name for name in rest if fold(name) in _ANSWER_NAMES), None):
        return markup.join([markup.shorten(rest[name]), div("note", markup.shorten(entry.text))])
    notes = (div("note", markup.shorten(f"{name}: {cell}")) for name, cell in rest.items())
    return markup.join([markup.shorten(entry.text), *notes])


def finding_headings(column: str) -> list[str]:
    return ["Finding", column, "Assertion", "Confidence"]


def finding_rows(result: Result, column: str) -> list[list[object]]:
    """A row for each finding, or else one that says why there is none."""
    if result.status == "error":
        return [[in_app_terms(result.error), "", grade(result), ""]]
    return [_finding(one, column) for one in result.findings or ()] or [["No finding", "", "", ""]]


def _finding(finding: NoteFinding, column: str) -> list[object]:
    entry, sure = finding.entry, markup.meter(finding.confidence, ".0%")
    if entry:  # an alias could pass for the note's words
        name = entry.fields.get("description") or entry.text
    elif finding.status == "review":
        name = "Too unsure to name, and so left for review"
    else:
        name, sure = "Something that the corpus has no entry for", Markup("")
    addressed = div("note addressed", "Addressed") if finding.addressed else ""
    return [
        note.pointer("", finding.evidence, markup.shorten(name), codes.evidence(finding.evidence)),
        code(entry, column),
        markup.join([tag(note.ASSERTIONS[finding.assertion], finding.assertion), addressed]),
        sure,
    ]
