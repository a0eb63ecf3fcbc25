"""The grammar that composes the training notes."""

import random
import re
from pathlib import Path

from scripts.findings_grammar import Grammar, unmarked

from scripts import findings_grammar

PHRASES = Path(findings_grammar.__file__).with_name("findings_phrases")
FROM_DATA = """term usual_term whole_term odd_term abbreviation inverted_term word prose off_topic
space digit number age year"""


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
    assert unmarked("no [-chest pain], [+gout]") == (
        "no chest pain, gout",
        [(3, 13, "-"), (15, 19, "+")],
    )


def test_the_phrases_expand_to_whole_notes():
    grammar = Grammar(PHRASES, dict.fromkeys(FROM_DATA.split(), lambda: "x"), random.Random(0))
    texts, spans = zip(*(unmarked(grammar.expand("note")) for _ in range(1000)), strict=True)
    assert [text for text in texts if re.search(r"[][{}<>|]|\d\* ", text)] == []
    assert {span.mark for own in spans for span in own} == set("+-^~")
