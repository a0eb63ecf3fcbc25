"""From a note's findings to the codes of its visit, under the rules for outpatients."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from json import dumps

from stealth_model.answers.results import Candidate, Code, NoteFinding, Proposal, Result
from stealth_model.coding.code_set import CATEGORY_LENGTH, CodeSet, Range, Stem, dotted, ranges_in, within
from stealth_model.coding.conventions import Draft, apply_conventions, is_vaguer, region_of
from stealth_model.coding.history import family_code, past_code
from stealth_model.coding.wording import SIDES, asserted_words, bag_of, side_of

_SYMPTOMS = ranges_in("R00-R99, M25.4-M25.6, M54.2, M54.5, M54.9, M79.6")
_PAINS, _CHRONIC_PAIN = ranges_in("M25.5, M54.2, M54.5-M54.9, M79.6"), "G89.29"
_TUMORS, _SITED_TUMORS = ranges_in("C80.1, D49.9"), ranges_in("C00-C75, C81-C96, D00-D35")
_EXTERNAL_CAUSES = ranges_in("V00-Y99")
_ELSEWHERE = 0.8  # for a detail that was taken from another mention
_UNSEEN = 0.7  # of an entry's confidence, for a code whose details no mention gave
_LEAST_IN_PASSING = 0.3  # outside an assessment, a less sure mention is most often no diagnosis


def with_codes(result: Result, code_set: CodeSet) -> Result:
    """`result` with its `codes`, and with each entry under its code's own description."""
    findings = _resolved(result.findings or ())
    result = replace(result, findings=findings)
    drafts = [d for one in _coded(result) for d in _drafts(one, findings, code_set)]
    code = (result.entry and result.entry.cell("code")) or ""
    is_name = all(one.assertion == "present" for one in findings) and not result.assessed
    is_missed = code[:CATEGORY_LENGTH] not in {draft.code[:CATEGORY_LENGTH] for draft in drafts}
    # The head may miss a bare name, or cut one of the corpus's own in two.
    is_cut = result.status == "match" and len(findings) > 1
    if code in code_set and is_name and is_missed and (is_cut or not drafts):
        drafts = [Draft(billable(code, None, code_set), _UNSEEN * (result.confidence or 0))]
    drafts = apply_conventions(
        [d for d in drafts if not within(d.code, _EXTERNAL_CAUSES)], code_set
    )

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


def billable(code: str, side: str | None, code_set: CodeSet) -> str:
    """`code` if it is whole, and else the one under it that asserts least besides `side`."""
    stem = code_set.stem(code)
    if stem is None or (code in code_set and code != stem.code):
        return code

    def assertions(leaf: Stem) -> tuple[int, ...]:
        own, text = side_of(leaf.description), leaf.description.lower()
        vague = text.count("unspecified") + text.count("without") + text.count("uncomplicated")
        added = len(asserted_words(text) - asserted_words(stem.description))
        wording = added, text.count("other") - vague, -leaf.code.count("9"), len(text)
        return own not in (side, None), own != side, *wording

    leaf = min(stem.leaves(), key=assertions)
    extended = {one[-1]: one for one in leaf.extended()}
    return next(filter(None, map(extended.get, [code[7:] or "A", "A", "0", "9"])), leaf.code)


def _resolved(findings: Sequence[NoteFinding]) -> tuple[NoteFinding, ...]:
    """A bare "tumor" or "carcinoma" is the one whose site the note gives, if it gives only one."""

    def is_in(finding: NoteFinding, codes: tuple[Range, ...]) -> bool:
        is_own = finding.assertion == "present" and finding.proposal is not None
        return is_own and within(dotted(finding.proposal.code if finding.proposal else ""), codes)

    sited = [one for one in findings if is_in(one, _SITED_TUMORS)]
    if len({one.proposal.code[:CATEGORY_LENGTH] for one in sited if one.proposal}) != 1:
        return tuple(findings)
    return tuple(
        replace(sited[0], addressed=one.addressed, evidence=one.evidence) if is_in(one, _TUMORS) else one
        for one in findings
    )


def _coded(result: Result) -> list[NoteFinding]:
    """Where the assessment is only a doubt, the symptoms that raised it are coded instead."""
    proposed = [(one, one.proposal) for one in result.findings or () if one.proposal]
    sure = [one for one, own in proposed if own.confidence >= _LEAST_IN_PASSING]
    if not result.assessed:
        said = sure or [one for one, _ in proposed]
        passing = [one for one in said if one.addressed and one.assertion != "possible"]
        return [one for one in passing if one.assertion == "present" or not _is_symptom(one)] or passing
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
    proposal = _detailed(finding.proposal, note, code_set)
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
    if is_half and (twin := _on_side(draft.code, "left", code_set)):
        yield replace(draft, code=twin, alternatives=())


def _detailed(proposal: Proposal, note: Sequence[NoteFinding], code_set: CodeSet) -> Proposal:
    """With what the rest of the note adds: a more exact code, or the side of that part."""
    code = dotted(proposal.code)
    exact = {
        other.code: other
        for one in note
        if one.assertion == "present" and (other := one.proposal) and other.confidence >= _UNSEEN
        if is_vaguer(code, dotted(other.code), code_set) and proposal.side in (None, other.side)
    }
    if len(exact) == 1:
        [other] = exact.values()
        return replace(other, confidence=_ELSEWHERE * other.confidence, alternatives=(code,))
    region = region_of(code_set.description(code) or "")
    sides = {
        other.side
        for one in note
        if one.assertion == "present" and (other := one.proposal) and other.side in SIDES
        if other.code[:CATEGORY_LENGTH] == code[:CATEGORY_LENGTH]
        or (region and region == region_of(code_set.description(dotted(other.code)) or ""))
    }
    if proposal.side or len(sides) != 1:
        return proposal
    [side] = sides
    sided = _on_side(code, side, code_set) or _on_side(code, "right", code_set) * (
        side == "bilateral"
    )
    return Proposal(sided, side, _ELSEWHERE * proposal.confidence, (code,)) if sided else proposal


def _on_side(code: str, side: str, code_set: CodeSet) -> str:
    """The code that differs from `code` in being for `side`, if there is one."""
    stem = code_set.stem(code)
    if stem is None or stem.parent is None:
        return ""
    for sibling in stem.parent.children:
        is_alike = _unsided(sibling.description) == _unsided(stem.description)
        if is_alike and sibling is not stem and side_of(sibling.description) == side:
            return billable(sibling.code + code[len(sibling.code) :], side, code_set)
    return ""


def _unsided(description: str) -> set[str]:
    return set(bag_of(description)) - set(SIDES)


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
