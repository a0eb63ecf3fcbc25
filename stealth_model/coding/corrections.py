"""What a coder's corrections teach: the code that the same words should get next time."""

import re

from stealth_model.coding.code_set import ranges_in, within
from stealth_model.coding.worklist import Worklist
from stealth_model.data.records import Record, text_identity

_HISTORIES = ranges_in("Z80-Z87")
_SAYS_HISTORY = re.compile(r"(?i)\b(history|[fp]?hx|h/o)\b")


def corrections(worklist: Worklist) -> tuple[list[Record], int]:
    """A term for each replaced or added code, and the number of those that make none.

    Words make none if the code came from the rest of their note. That shows where the coder gave
    them two codes, or a code for a history that they do not speak of.
    """
    decided = [line for visit in worklist.visits for line in visit.lines if line.decision]
    meanings: dict[str, set[str]] = {}
    for line in decided:
        if line.code and line.words:
            meanings.setdefault(text_identity(line.words), set()).add(line.code)
    terms, left_out = {}, 0
    for line in (line for line in decided if line.decision in ("replace", "add")):
        words, code = " ".join((line.words or "").split()), line.code or ""
        is_implied = within(code, _HISTORIES) and not _SAYS_HISTORY.search(words)
        if meanings.get(text_identity(words)) == {code} and not is_implied:
            terms[text_identity(words)] = Record("", words, {"code": code})
        else:
            left_out += 1
    return list(terms.values()), left_out
