"""From findings to a visit's codes, on the installed code list. No model takes part."""

import pytest

from stealth_model.answers.results import Candidate, Evidence, NoteFinding, Proposal, Result
from stealth_model.coding import conventions, history
from stealth_model.coding.code_set import CodeSet
from stealth_model.coding.details import billable
from stealth_model.coding.visit import with_codes

ASSERTIONS = {"+": "present", "-": "absent", "^": "family", "@": "historical", "%": "possible"}


def visit(note):
    """Each word is a finding: `!` if it is in the assessment, its assertion, and `code/side`."""
    findings, assessed = [], "!" in note
    for place, word in enumerate(note.split()):
        assertion = ASSERTIONS.get(word.lstrip("!")[0], "present")
        code, _, side = word.lstrip("!+-^@%").partition("/")
        addressed = word[0] == "!" if assessed else assertion != "absent"
        proposal = Proposal(code.replace(".", ""), side or None, 0.9, ())
        evidence = Evidence(place, place + 1)
        findings.append(NoteFinding(assertion, "related", None, 0.9, addressed, evidence, proposal))
    result = Result("1", "no_match", findings=tuple(findings), assessed=assessed)
    return with_codes(result, CodeSet.load())


CASES = {
    "all that is present": ("I10 -J18.9 %K35.80 J45.909", "I10 J45.909"),
    "only the assessment": ("J45.909 !I10 !%J18.9", "I10"),
    "a doubt's symptoms": ("R05.9 I10 !%J18.9", "R05.9"),
    "nothing": ("-J18.9", ""),
    "no code twice": ("I10 J45.909 I10", "I10 J45.909"),
    "no external cause": ("W19.XXXA I10", "I10"),
    "the vaguer gives way": ("N18.9 N18.4", "N18.4"),
    "a past cancer": ("@C50.919", "Z85.3"),
    "a past infarction": ("@I21.9", "I25.2"),
    "a chronic illness in the past": ("@I10", "I10"),
    "a relative's": ("^C18.9 ^E11.9", "Z80.0 Z83.3"),
    "a relative's causes nothing": ("I10 ^N18.9", "I10 Z84.19"),
    "a side": ("M17.12/left", "M17.12"),
    "never the opposite side": ("M17.11/left", ""),
    "both sides are two codes": ("M25.561/bilateral", "M25.561 M25.562"),
    "unless one says so": ("H66.93/bilateral", "H66.93"),
    "a side from elsewhere in the note": ("M25.562/left !M25.569", "M25.562"),
    "but not from a denial": ("-M25.562/left !M25.569", "M25.569"),
    "nor where both are named": ("M25.562/left M25.561/right !M25.569", "M25.569"),
    "a typed code": ("M17.11/typed", "M17.11"),
    "a typed category": ("E11/typed G43/typed", "E11.9 G43.909"),
    "a typed injury": ("S52.501/typed", "S52.501A"),
    "with heart failure": ("I10 I50.22", "I11.0 I50.22"),
    "with kidney disease": ("I10 N18.4", "I12.9 N18.4"),
    "with its last stage": ("I10 N18.6", "I12.0 N18.6"),
    "with both": ("I10 I50.9 N18.4", "I13.0 I50.9 N18.4"),
    "diabetes with kidney disease": ("E11.9 N18.4", "E11.22 N18.4"),
    "diabetes with neuropathy": ("E10.9 G62.9", "E10.40"),
    "a combination's companion": ("I11.0", "I11.0 I50.9"),
    "Excludes1": ("J02.9 J02.0 R73.03 E11.9", "J02.0 E11.9"),
    "code first": ("F02.80 G30.9", "G30.9 F02.80"),
    "symptoms give way": ("R05.9 R50.9 J18.9", "J18.9"),
    "only to what explains them": ("R51.9 J18.9", "R51.9 J18.9"),
    "and only in the same limb": ("M25.562/left M17.11/right", "M25.562 M17.11"),
    "as here": ("M25.561/right M17.11/right", "M17.11"),
}


@pytest.mark.parametrize(("note", "wanted"), CASES.values(), ids=CASES)
def test_a_visit_gets_these_codes(note, wanted):
    result = visit(note)
    assert " ".join(one.code for one in result.codes) == wanted
    assert all(one.billable and one.description and one.evidence for one in result.codes)
    assert result.code_set == "April 2026"


def test_what_excludes1_removes_stays_as_an_alternative():
    [code] = visit("E10.9 E11.9").codes
    assert {code.code, *dict(code.alternatives)} == {"E10.9", "E11.9"}


def test_a_withdrawn_code_is_given_only_for_review():
    [code] = visit("I42.0").held_back(0).codes
    assert (code.code, code.billable, code.review) == ("I42.0", False, True)


def test_every_code_that_a_table_names_can_be_billed():
    code_set = CodeSet.load()
    named = {*history._PAST.values(), *history._FAMILY.values(), *conventions._COMPANIONS.values()}
    named |= {f"E11{code}" if code[0] == "." else code for _, _, code, _ in conventions._WITH}
    whole = {code: billable(code, None, code_set) for code in named - {""}}
    assert {code for code, own in whole.items() if not code_set.is_billable(own)} == set()
    assert all(own.startswith(code) for code, own in whole.items())


def test_an_alias_is_shown_only_where_it_is_the_message():
    fields = {"code": "R10.3", "description": "Pain localized to other parts of lower abdomen"}
    alias = Candidate("R10.3#1", "Left lower quadrant pain", 0.9, fields)
    related, match = (
        with_codes(Result("1", status, (alias,), findings=()), CodeSet.load())
        for status in ("related", "match")
    )
    assert (related.text, match.text) == (fields["description"], alias.text)
    assert [one.code for one in related.codes] == ["R10.30"]
