"""The grammar that composes the training notes."""

import random
import re
from types import SimpleNamespace

from scripts.models.findings.composed import grammar_of
from scripts.models.findings.grammar import HEADINGS, PHRASES, Grammar, unmarked, with_marks

POOLS = "usual brief whole odd abbreviations jargon"


def test_marks_and_kinds_pass_down_to_their_mentions(tmp_path):
    (tmp_path / "rules.txt").write_text(
        "note = no {-pair:sign}<,|> but\n  {space}[+gout]\npair = [{.}] or [{.}]\n"
        "sign = 0* rash | fever\n"
    )
    grammar = Grammar(tmp_path, {"space": lambda: " "}, random.Random(0))
    assert {grammar.expand("note") for _ in range(20)} == {
        "no [-fever] or [-fever], but [+gout]",
        "no [-fever] or [-fever] but [+gout]",
    }


def test_marks_become_spans():
    marked = "no [-chest pain] [#ADx] [+!gout]"
    text, spans = unmarked(marked)
    assert (text, spans) == (
        "no chest pain Dx gout",
        [(3, 13, "-"), (14, 16, "#A"), (17, 21, "+!")],
    )
    assert with_marks(text, spans) == marked


def test_the_phrases_expand_to_whole_notes():
    rng, terms = random.Random(0), SimpleNamespace(**dict.fromkeys(POOLS.split(), ["x y"] * 500))
    from_data = grammar_of(terms, SimpleNamespace(words=["x"], other=["x"]), rng).given
    grammar = Grammar(PHRASES, dict.fromkeys(from_data, lambda: "w"), rng)
    texts, spans = zip(*(unmarked(grammar.expand("note")) for _ in range(1000)), strict=True)
    unboxed = (re.sub(r"\[[x ]\]", "", text) for text in texts)  # a form's check boxes
    assert [text for text in unboxed if re.search(r"[][{}<>|]|\d\* ", text)] == []
    marks = {span.mark for own in spans for span in own}
    assert marks >= {*"+-^@%~", "+!", *(f"#{letter}" for letter in HEADINGS)}
