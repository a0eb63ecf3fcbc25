"""What a coder's corrections teach: the code that the same words should get next time."""

import re

from stealth_model.coding.code_set import ranges_in, within
from stealth_model.coding.wording import bag_of, side_of
from stealth_model.coding.worklist import Worklist
from stealth_model.data.records import Record, text_identity

_HISTORIES = ranges_in("Z80-Z87")
_SAYS_HISTORY = r"\b(history|[fp]?hx|h/o)\b"
# What a description may say of one patient alone, and how a note's words would say it.
_CIRCUMSTANCES = {
    r"subsequent encounter|sequela": r"subsequent|sequela|follow|f/u|healing|residual|\bold\b",
    r"stage \d\w?$": r"\d|\b[iv]+[ab]?\b",
    r"(first|second|third) trimester|\d weeks": r"\d|trimester",
}


def corrections(worklist: Worklist) -> tuple[list[Record], int]:
    """A term for each replaced or added code, and the number of those that make none.

    Words make none if the code came from the rest of their note. That shows where the coder gave
    them two codes, or one that says more of this patient than they do.
    """
    decided = [line for visit in worklist.visits for line in visit.lines if line.decision]
    meanings: dict[str, set[str]] = {}
    for line in decided:
        if line.code and line.words:
            meanings.setdefault(text_identity(line.words), set()).add(line.code)
    terms, left_out = {}, 0
    for line in (line for line in decided if line.decision in ("replace", "add")):
        words, code = " ".join((line.words or "").split()), line.code or ""
        is_implied = _says_more(code, line.description, words.lower())
        if meanings.get(text_identity(words)) == {code} and not is_implied:
            terms[text_identity(words)] = Record("", words, {"code": code})
        else:
            left_out += 1
    return list(terms.values()), left_out


def _says_more(code: str, description: str, words: str) -> bool:
    """Whether the code has a side, a history or a circumstance that the words lack."""
    needed = [said for one, said in _CIRCUMSTANCES.items() if re.search(one, description)]
    if within(code, _HISTORIES):
        needed.append(_SAYS_HISTORY)
    is_other_side = side_of(description) not in (None, *bag_of(words))
    return is_other_side or not all(re.search(said, words) for said in needed)
