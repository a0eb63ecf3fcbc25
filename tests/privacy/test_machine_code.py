"""The compiled scan has no branch and no address that depends on the text.

Valgrind's memcheck follows undefined bits through every instruction, and reports a jump or an
address that they reach. So the calls of a real reading are replayed on the very object code that
the library runs, with every buffer but the list of network stages declared undefined. That covers
all texts of these sizes, where two equal traces would cover two. It also checks every bound.
"""

import pytest
import torch

from stealth_kernels.ir import Library
from stealth_kernels.scan import few
from stealth_model.encoder.lexicon import Lexicon, PieceTable
from tests.lexicon import unigram, wordpiece
from tests.privacy.memcheck import memcheck, needs_valgrind, recorded_calls

pytestmark = needs_valgrind

SHARED = {"compare", "compact", "walk", "pick", "steer", "undo", "collect", "blend", "exchange1"}
SHARED |= {"_decode_texts", "_count_pieces", "_settle_sizes"}
KINDS = {
    "wordpiece": (wordpiece, {"_starts_and_keys", "_number_pieces"}),
    "unigram": (unigram, {"pack", "viterbi"}),
}


@pytest.mark.parametrize(("kind", "own"), KINDS.values(), ids=KINDS)
def test_no_branch_or_address_depends_on_the_text(tmp_path, monkeypatch, kind, own):
    """A few look-ups are picked, from rows that are transposed by the second time; many, routed."""
    kind.tokenizer().save(str(tmp_path / "tokenizer.json"))
    lexicon = Lexicon.from_tokenizer(tmp_path / "tokenizer.json")
    table = PieceTable(torch.ones(150, 49))
    with recorded_calls() as calls:
        for most in 1000, 0:
            monkeypatch.setattr(few, "MOST_IDS", most)
            monkeypatch.setattr(few, "MOST_QUERIES", most)
            texts = ["Abc é, 각中 aab.", b"cab\xff\xff"]
            ids = wordpiece.read(lexicon, texts, "scan", [False, True]).ids
            assert torch.equal(table(ids, "scan"), table(ids, "scan"))

    if few.can_run(ids.device):
        assert {name for _, name, *_ in calls} >= SHARED | own
    assert memcheck(calls, tmp_path) == ""


def indexes_with_the_id(code, table, ids, out):
    out.store((table + ids.load() * 8).load())


def branches_on_the_id(code, table, ids, out):
    for row in code.range(code.constant(4)):
        for wanted in code.cases(ids.load() ^ row, 1):
            if wanted:
                out.store((table + row * 8).load())


def test_the_same_check_catches_both_kinds_of_leak(tmp_path):
    """Decrypt-then-embed fetches a row in the first way; compilers tend to make the second."""
    leaky = [indexes_with_the_id, branches_on_the_id]
    arguments = (torch.arange(4), torch.tensor([2]), torch.tensor([0]))
    library = Library(leaky)
    report = memcheck([(library, loop.__name__, arguments, []) for loop in leaky], tmp_path)
    findings = " ".join(word for word in report.split() if not word.startswith(("==", "0x")))
    assert "Use of uninitialised value of size 8 at indexes_with_the_id" in findings
    assert "jump or move depends on uninitialised value(s) at branches_on_the_id" in findings
