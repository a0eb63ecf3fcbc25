"""The results as downloads, laid out as the commands write them."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pages.common import downloads
from pages.common.terms import in_app_terms
from stealth_model.answers.formats import format_for
from stealth_model.answers.results import Result

if TYPE_CHECKING:
    from stealth_model.pipeline import Reconstructor


def offer(reconstructor: "Reconstructor", results: list[Result], has_texts: bool) -> None:
    make, findings = partial(_file, reconstructor, results, has_texts), reconstructor.has_findings
    downloads.offer("Results as CSV", "results.csv", partial(make, "results.csv", False))
    if findings:
        downloads.offer("Findings as CSV", "findings.csv", partial(make, "findings.csv", True))
    downloads.offer("JSON Lines", "results.jsonl", partial(make, "results.jsonl", findings))


def _file(
    reconstructor: "Reconstructor",
    results: list[Result],
    has_texts: bool,
    name: str,
    findings: bool,
) -> bytes:
    """No CSV cell can run as a formula."""
    from stealth_model.pipeline.jobs import layout_for

    evidence = reconstructor.has_findings
    layout = layout_for(reconstructor, format_for(Path(name)), None, findings, evidence)
    if evidence and has_texts:
        layout.evidence = (*layout.evidence, "words")
    reworded = (replace(one, error=one.error and in_app_terms(one.error)) for one in results)
    return layout.header() + b"".join(map(layout.line, reworded))
