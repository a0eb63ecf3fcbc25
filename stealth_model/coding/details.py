"""Makes a code whole, with the details that a note gives and no others."""

from collections.abc import Sequence
from dataclasses import replace

from stealth_model.answers.results import NoteFinding, Proposal
from stealth_model.coding.code_set import CATEGORY_LENGTH, CodeSet, Stem, dotted, ranges_in, within
from stealth_model.coding.conventions import is_vaguer, region_of, remembered
from stealth_model.coding.wording import SIDES, asserted_words, bag_of, side_of

_TUMORS, _SITED_TUMORS = ranges_in("C80.1, D49.9"), ranges_in("C00-C75, C81-C96, D00-D35")
_LENDS = 0.7  # the least confidence of a mention that lends its details
_BORROWED = 0.8  # what is left of a confidence when details come from another mention


@remembered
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


def with_tumors_sited(findings: Sequence[NoteFinding]) -> tuple[NoteFinding, ...]:
    """A bare "tumor" or "carcinoma" is the one whose site the note gives, if it gives only one."""
    codes = {one.proposal: dotted(one.proposal.code) for one in findings if one.proposal}
    present = [(one, codes[own]) for one in findings if (own := _of_present(one))]
    sited = {code[:CATEGORY_LENGTH]: one for one, code in present if within(code, _SITED_TUMORS)}
    if len(sited) != 1:
        return tuple(findings)
    [tumor], bare = sited.values(), [one for one, code in present if within(code, _TUMORS)]
    return tuple(
        replace(tumor, addressed=one.addressed, evidence=one.evidence) if one in bare else one
        for one in findings
    )


def detailed(proposal: Proposal, note: Sequence[NoteFinding], code_set: CodeSet) -> Proposal:
    """With what the rest of the note adds: a more exact code, or the side of that part."""
    code, others = dotted(proposal.code), list(filter(None, map(_of_present, note)))
    exact = {
        other.code: other
        for other in others
        if other.confidence >= _LENDS and proposal.side in (None, other.side)
        if is_vaguer(code, dotted(other.code), code_set)
    }
    if len(exact) == 1 and proposal.side != "typed":
        [other] = exact.values()
        return replace(other, confidence=_BORROWED * other.confidence, alternatives=(code,))

    def part_of(own: Proposal) -> str:
        return region_of(code_set.description(dotted(own.code)) or "") or own.code[:CATEGORY_LENGTH]

    sides = {one.side for one in others if one.side in SIDES and part_of(one) == part_of(proposal)}
    if proposal.side or len(sides) != 1:
        return proposal
    [side] = sides
    ways = [side, "right"] if side == "bilateral" else [side]
    if sided := next(filter(None, (on_side(code, way, code_set) for way in ways)), None):
        confidence = _BORROWED * proposal.confidence
        return replace(proposal, code=sided, side=side, confidence=confidence, alternatives=(code,))
    return proposal


@remembered
def on_side(code: str, side: str, code_set: CodeSet) -> str | None:
    """The code that differs from `code` only in being for `side`, if there is one."""
    stem = code_set.stem(code)
    if stem is None or stem.parent is None:
        return None
    for sibling in stem.parent.children:
        is_alike = _unsided(sibling.description) == _unsided(stem.description)
        if is_alike and sibling is not stem and side_of(sibling.description) == side:
            return billable(sibling.code + code[len(sibling.code) :], side, code_set)
    return None


def _of_present(finding: NoteFinding) -> Proposal | None:
    return finding.proposal if finding.assertion == "present" else None


def _unsided(description: str) -> set[str]:
    return set(bag_of(description)) - set(SIDES)
