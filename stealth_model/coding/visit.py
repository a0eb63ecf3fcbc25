"""From a note's findings to the codes of its visit, under the rules for outpatients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from json import dumps

from stealth_model.answers.results import Candidate, Code, NoteFinding, Result
from stealth_model.coding.code_set import (
    CATEGORY_LENGTH,
    CodeSet,
    dotted,
    ranges_in,
    within,
)
from stealth_model.coding.conventions import Draft, apply_conventions
from stealth_model.coding.details import billable, detailed, on_side, with_tumors_sited
from stealth_model.coding.history import family_code, past_code
from stealth_model.coding.wording import side_of

_SYMPTOMS = ranges_in("R00-R99, M25.4-M25.6, M54.2, M54.5, M54.9, M79.6")
_PAINS, _CHRONIC_PAIN = ranges_in("M25.5, M54.2, M54.5-M54.9, M79.6"), "G89.29"
_EXTERNAL_CAUSES = ranges_in("V00-Y99")
_UNSEEN = 0.7  # of an entry's confidence, for a code whose details no mention gave
# A whole note may give these codes' site, kind or encounter far from their names. The shares of
# confidence that are left, then and where it has no assessment, were chosen on role-played visits.
_SCATTERED = ranges_in("C00-D49, M00-M99, R00-R99, S00-T88")
_FINDINGS_OF_A_NOTE, _IF_SCATTERED, _IF_UNASSESSED = 6, 0.85, 0.7
_LEAST_IN_PASSING = 0.3  # outside an assessment, a less sure mention is most often no diagnosis


def with_codes(result: Result, code_set: CodeSet) -> Result:
    """`result` with its `codes`, and with each entry under its code's own description."""
    findings = with_tumors_sited(result.findings or ())
    result = replace(result, findings=findings)
    drafts = [d for one in _coded(result) for d in _drafts(one, findings, code_set)]
    code = (result.entry and result.entry.cell("code")) or ""
    is_name = all(one.assertion == "present" for one in findings) and not result.assessed
    is_missed = code[:CATEGORY_LENGTH] not in {draft.code[:CATEGORY_LENGTH] for draft in drafts}
    # The head may miss a bare name, or cut one of the corpus's own in two.
    is_cut = result.status == "match" and len(findings) > 1
    if code in code_set and is_name and is_missed and (is_cut or not drafts):
        drafts = [Draft(billable(code, None, code_set), _UNSEEN * (result.confidence or 0))]
    drafts = [draft for draft in drafts if not within(draft.code, _EXTERNAL_CAUSES)]
    drafts = apply_conventions(drafts, code_set)
    if len(findings) >= _FINDINGS_OF_A_NOTE:
        drafts = [_in_a_note(draft, bool(result.assessed)) for draft in drafts]

    def described(entry: Candidate, is_match: bool = False) -> Candidate:
        """An alias may be of another side or site than the message's, unless it is the message."""
        code = entry.fields.get("code", "")
        fields = entry.fields | {"billable": dumps(code_set.is_billable(code))}
        text = entry.text if is_match else entry.fields.get("description") or entry.text
        return replace(entry, text=text, fields=fields) if code in code_set else entry

    if _is_over(result, drafts):
        result = replace(result, status="no_match", confidence=0.01, tied=())
    return replace(
        result,
        candidates=tuple(
            described(one, result.status == "match" and not at)
            for at, one in enumerate(result.candidates)
        ),
        tied=tuple(map(described, result.tied)),
        findings=tuple(replace(f, entry=f.entry and described(f.entry)) for f in findings),
        codes=tuple(_code(draft, code_set) for draft in drafts),
        code_set=code_set.release,
    )


def _coded(result: Result) -> list[NoteFinding]:
    """Where the assessment is only a doubt, the symptoms that raised it are coded instead."""
    proposed = [(one, one.proposal) for one in result.findings or () if one.proposal]
    sure = [one for one, own in proposed if own.confidence >= _LEAST_IN_PASSING]
    if not result.assessed:
        said = sure or [one for one, _ in proposed]
        passing = [one for one in said if one.addressed and one.assertion != "possible"]
        current = [one for one in passing if one.assertion == "present" or not _is_symptom(one)]
        return current or passing
    if addressed := [one for one, _ in proposed if one.addressed and one.assertion != "possible"]:
        return addressed
    is_doubt = any(one.addressed for one, _ in proposed)
    return [one for one in sure if is_doubt and one.assertion == "present" and _is_symptom(one)]


def _is_symptom(finding: NoteFinding) -> bool:
    return bool(finding.proposal and within(dotted(finding.proposal.code), _SYMPTOMS))


def _drafts(
    finding: NoteFinding, note: Sequence[NoteFinding], code_set: CodeSet
) -> Iterator[Draft]:
    assert finding.proposal
    proposal = detailed(finding.proposal, note, code_set)
    change = {"historical": past_code, "family": family_code}.get(finding.assertion, str)
    own, *others = (
        billable(change(dotted(code)), proposal.side, code_set)
        for code in (proposal.code, *proposal.alternatives)
    )
    sides = {code: side_of(code_set.description(code) or "") for code in (own, *others)}
    allowed = {None, proposal.side, *["right"] * (proposal.side == "bilateral")}
    is_typed = proposal.side == "typed"
    fitting = [c for c, side in sides.items() if c in code_set and (side in allowed or is_typed)]
    if not fitting:
        return
    confidence = proposal.confidence if fitting[0] == own else proposal.confidence / 2
    if finding.assertion != "present" and own[0] == "Z":  # it needs only the right category
        confidence = max(confidence, 0.9 * (finding.confidence or 0))
    draft = Draft(fitting[0], confidence, tuple(fitting[1:]), finding.evidence)
    yield draft
    if proposal.is_chronic and within(draft.code, _PAINS):
        yield replace(draft, code=_CHRONIC_PAIN, confidence=_UNSEEN * confidence, alternatives=())
    is_half = proposal.side == "bilateral" and sides[draft.code] == "right"
    if is_half and (twin := on_side(draft.code, "left", code_set)):
        yield replace(draft, code=twin, alternatives=())


def _in_a_note(draft: Draft, is_assessed: bool) -> Draft:
    share = _IF_SCATTERED if within(draft.code, _SCATTERED) else 1.0
    return replace(draft, confidence=draft.confidence * (share if is_assessed else _IF_UNASSESSED))


def _is_over(result: Result, drafts: list[Draft]) -> bool:
    """Whether the message's own answer is an illness that the message has only in the past."""
    code, findings = result.entry and result.entry.cell("code"), result.findings or ()
    is_past = {finding.assertion for finding in findings} == {"historical"}
    categories = {draft.code[:CATEGORY_LENGTH] for draft in drafts}
    return is_past and result.status == "related" and str(code)[:CATEGORY_LENGTH] not in categories


def _code(draft: Draft, code_set: CodeSet) -> Code:
    is_billable = code_set.is_billable(draft.code)
    others = [code for code in dict.fromkeys(draft.alternatives) if code_set.is_billable(code)]
    return Code(
        draft.code,
        code_set.description(draft.code) or "",
        is_billable,
        round(draft.confidence, 2),
        review=not is_billable,
        alternatives=tuple((c, code_set.description(c) or "") for c in others if c != draft.code),
        evidence=draft.evidence,
    )
