"""A small tabular list in CDC's XML, whose words the tiny encoder knows."""

import shutil
from dataclasses import replace
from unittest import mock

from stealth_model.coding.wording import bag_of, words_of
from stealth_model.data.builtin import builtin
from stealth_model.encoder.spaces.calibration import Calibration
from stealth_model.findings import coder
from stealth_model.findings.finder import Finder, shipped_folder
from stealth_model.findings.letters import spelling_of
from stealth_model.findings.terms import SETTLED, Terms
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index
from stealth_model.retrieval.builtin import with_terms
from tests.findings.reading import marked_finder

RELEASE = "October 2030"
SEVENTH = """<sevenChrDef><extension char="A">initial encounter</extension>
<extension char="D">chronic</extension></sevenChrDef>"""
# No search would give these names their codes.
KNOWN_NAMES = {
    "liver fever": spelling_of("J45.21") + SETTLED,
    "kidney pain": spelling_of("S27.39") + SETTLED,
    "heart fracture": spelling_of("J45.2"),
    "heart disease": spelling_of("R50") + SETTLED,
    "disorder": SETTLED,
}
OWN_TERMS = """text,code
Heart disease,J45.21
astma,K76
lung pain,S27.32XD
liver pain,S27.31
acute pain,J45.21
acute páin,J45.21
"""


def diag(code, description, *inside):
    return f"<diag><name>{code}</name><desc>{description}</desc>{''.join(inside)}</diag>\n"


def notes(tag, *texts):
    return f"<{tag}>{''.join(f'<note>{text}</note>' for text in texts)}</{tag}>"


CATEGORIES = [
    diag("I50", "Heart failure", notes("codeFirst", "liver disease (K70-K77)")),
    diag(
        "J45",
        "Lung disorder",
        diag(
            "J45.2",
            "Chronic asthma",
            diag("J45.20", "Chronic asthma without infection"),
            diag("J45.21", "Chronic asthma with infection"),
        ),
        diag("J45.9", "Asthma, unspecified", notes("inclusionTerm", "Asthma")),
    ),
    diag("K76", "Liver disease", notes("inclusionTerm", "Liver disorder")),
    diag("N17", "Acute kidney injury", notes("excludes1", "injury of lung (S27.-)")),
    diag("R50", "Fever"),
    diag(
        "S27",
        "Fracture",
        SEVENTH,
        diag(
            "S27.3",
            "Injury of lung",
            diag("S27.31", "Injury of left lung"),
            diag("S27.32", "Injury of right lung"),
            diag("S27.39", "Injury of unspecified lung"),
        ),
    ),
    diag("Z82", "Other type", diag("Z82.5", "Type due to the other")),
]


def tabular(year=2031, categories=CATEGORIES):
    return (
        f'<?xml version="1.0" encoding="utf-8"?>\n<ICD10CM.tabular>\n<version>{year}</version>\n'
        f"<chapter><name>1</name><section>\n{''.join(categories)}</section></chapter>\n"
        "</ICD10CM.tabular>\n"
    )


def coding_reconstructor(encoder, code_set, finder=marked_finder, own=None, **options):
    """`own` is a file of a clinic's terms."""
    index = Index.build(builtin("icd10", code_set), space=encoder.space)
    if own:
        index = with_terms(index, own, code_set=code_set)
    index.settings = replace(index.settings, calibration=Calibration("code", 3, (4.0, 1.0, 1.0)))
    with mock.patch.object(Finder, "of", finder):
        return Reconstructor(index, encoder, code_set=code_set, **options)


def knowing_reconstructor(encoder, code_set, folder, own=OWN_TERMS, **options):
    """It has `KNOWN_NAMES` in place of the shipped ones, and a clinic's terms."""
    codes = {bag_of(name): code for name, code in KNOWN_NAMES.items()}
    Terms.save(folder, codes, words_of(" ".join(KNOWN_NAMES)))
    shutil.copy(shipped_folder() / coder.CALIBRATION[0], folder)
    (folder / "own.csv").write_text(own)
    with mock.patch.object(coder, "shipped_folder", lambda: folder):
        return coding_reconstructor(encoder, code_set, own=folder / "own.csv", **options)
