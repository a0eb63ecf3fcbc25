"""The compiled scan has no branch and no address that depends on the text.

Valgrind's memcheck follows undefined bits through every instruction, and reports a jump or an
address that they reach. So the calls of a real reading are replayed on the very object code that
the library runs, with every buffer but the list of network stages declared undefined. That covers
all texts of these sizes, where two equal traces would cover two. It also checks every bound.
"""

import pytest
import torch

from stealth_kernels.ir import Library
from stealth_kernels.scan import native as scan_native
from stealth_kernels.scan.loops import LOOPS
from stealth_model.encoder.lexicon import Lexicon, PieceTable
from tests.lexicon import unigram, wordpiece
from tests.privacy.memcheck import memcheck, needs_valgrind, recorded_calls

pytestmark = needs_valgrind


@pytest.mark.parametrize(("kind", "unused"), [(wordpiece, {"viterbi"}), (unigram, set())])
def test_no_branch_or_address_depends_on_the_text(tmp_path, monkeypatch, kind, unused):
    tokenizer = kind.tokenizer()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    lexicon = Lexicon.from_tokenizer(tmp_path / "tokenizer.json")
    with recorded_calls() as calls:
        for picked in 1024, 0:
            monkeypatch.setattr(scan_native, "_PICKED_IDS", picked)
            texts = ["Abc é, 각中 aab.", b"cab\xff\xff"]
            pieces = wordpiece.read(lexicon, texts, "scan", [False, True])
            PieceTable(torch.ones(tokenizer.get_vocab_size(), 49))(pieces.ids, "scan")

    assert {name for _, name, *_ in calls} >= {loop.__name__ for loop in LOOPS} - unused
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
