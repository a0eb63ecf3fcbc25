"""The results of several messages, in one table."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import streamlit as st

from pages.common import answers, codes, markup
from pages.common.markup import figure
from pages.common.terms import in_app_terms
from stealth_model.answers.results import Result

_NAME_CHARACTERS = 80


def show(results: list[Result], texts: list[str], column: str, findings: bool) -> None:
    st.header("The whole batch")
    names = texts or [result.id or "" for result in results]

    def table(headings: list[str], rows_of: Callable[[Result], list[list]], classes: str) -> None:
        """Only a message's first row names it."""
        rows = (
            ["" if number else markup.shorten(name, _NAME_CHARACTERS), *row]
            for name, result in zip(names, results, strict=True)
            for number, row in enumerate(rows_of(result))
        )
        markup.table(["Message" if texts else "Id", *headings], rows, f"batch {classes}")

    counts = Counter(result.status for result in results)
    if crowded := [str(n) for n, result in enumerate(results, 1) if result.more_findings]:
        markup.notice(f"Message {', '.join(crowded)}: {codes.CROWDED}", "warn")
    if any(result.codes is not None for result in results):
        proposed = [code for result in results for code in result.codes or ()]
        markup.figures(
            figure("Visits", str(len(results))),
            figure("Codes", str(len(proposed))),
            figure("To review", str(sum(code.review for code in proposed)), tone="warn"),
            figure("Refused", str(counts["error"]), tone="bad"),
        )
        table(codes.HEADINGS, _code_rows, "codes")
    elif not findings:
        grades = answers.GRADES.items()
        markup.figures(*(figure(name, str(counts[s]), tone=tone) for s, (name, tone, _) in grades))
    if findings:
        rows_of = partial(answers.finding_rows, column=column)
        table(answers.finding_headings(column), rows_of, "findings")
    else:
        table(answers.headings(column), lambda result: [answers.cells(result, column)], "entries")
        if all(result.confidence is None for result in results):
            st.caption("There is no confidence until `stealth calibrate` has fitted this index.")


def _code_rows(result: Result) -> list[list]:
    if result.status == "error":
        return [[answers.grade(result), in_app_terms(result.error), ""]]
    rows = [codes.row(code) for code in result.codes or ()]
    return rows or [[markup.tag("No code"), codes.why_none(result), ""]]
