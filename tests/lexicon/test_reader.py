"""Malformed text, padding, and fetching rows."""

import itertools

import pytest
import torch

from stealth_model.crypto import PAD_BYTE
from stealth_model.encoder.lexicon import PieceTable
from stealth_model.errors import UsageError
from tests.kernels.counting import counting
from tests.lexicon.wordpiece import as_lists, expected_pieces, read

PAD = bytes([PAD_BYTE])


def decodes(data):
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def test_validity_is_pythons_on_every_boundary_of_utf8(uncased, lookup):
    leads = bytes.fromhex("61 7f 80 bf c0 c1 c2 df e0 e1 ec ed ee ef f0 f1 f3 f4 f5 f7 f8 ff")
    rests = bytes.fromhex("61 80 8f 90 9f a0 bf c2")
    tails = [bytes(tail) for size in range(4) for tail in itertools.product(rests, repeat=size)]
    contents = [bytes([lead]) + tail for lead in leads for tail in tails]
    pieces = read(uncased[0], contents, lookup)
    assert pieces.valid == [decodes(data) for data in contents]
    assert not any(slots for slots, ok in zip(pieces.slots, pieces.valid, strict=True) if not ok)


def test_a_cut_character_does_not_reach_into_the_next_text(uncased, lookup):
    lexicon, reference = uncased
    pieces = read(lexicon, [b"a \xf0", b"", b"ab", b"\xe4\xb8", b"\xad", b"a"], lookup)
    assert pieces.valid == [False, True, True, False, False, True]
    assert as_lists(pieces) == expected_pieces(reference, ["", "", "ab", "", "", "a"])


@pytest.mark.parametrize(("count", "slots"), [(0, 0), (1, 16), (16, 16), (17, 32), (129, 256)])
def test_padded_texts_show_only_a_bucket(uncased, lookup, count, slots):
    lexicon, reference = uncased
    text = "." * count
    pieces = read(lexicon, [text.encode() + PAD * 3, "a b", text], lookup, [True, False, True])
    dots, letters = expected_pieces(reference, [text, "a b"])
    filled = dots + [0] * (slots - count)
    assert as_lists(pieces) == [filled, letters, filled]
    assert pieces.counts.tolist() == [count, 2, count]


def test_padding_is_only_a_trailing_run_in_a_padded_text(uncased, lookup):
    contents = [b"a" + PAD, b"a" + PAD + b"a", b"a" + PAD + b" ", b"\xc3" + PAD, PAD, b"a" + PAD]
    pieces = read(uncased[0], contents, lookup, [True] * 5 + [False])
    assert pieces.valid == [True, False, False, False, True, False]
    assert pieces.slots == [16, 0, 0, 0, 0, 0]


def test_public_text_with_a_lone_surrogate_is_not_valid(uncased):
    lexicon, reference = uncased
    pieces = lexicon.read_public(["a\ud800", "a b"])
    assert pieces.valid == [False, True]
    assert as_lists(pieces) == expected_pieces(reference, ["", "a b"])


def test_no_texts(uncased, lookup):
    pieces = read(uncased[0], [], lookup)
    assert (pieces.ids.shape, pieces.counts.shape, pieces.slots) == ((0,), (0,), [])


def test_repr_shows_no_pieces(uncased):
    assert repr(uncased[0].read_public(["a b"])) == "Pieces(slots=[2], valid=[True])"


def test_misuse_is_refused(uncased):
    with pytest.raises(UsageError, match="Choose scan or table"):
        read(uncased[0], ["a"], "hash")
    with pytest.raises(ValueError, match="keystream of its length"):
        uncased[0].read([b"ab", b"c"], [b"a", b"bc"], [False, False], "scan")


def test_piece_table_is_frozen_and_exact(lookup):
    weight = torch.randn(70, 24, generator=torch.Generator().manual_seed(0), requires_grad=True)
    table, ids = PieceTable(weight), torch.tensor([69, 0, 5, 5])
    rows = table(ids, lookup)
    assert torch.equal(rows, weight[ids])
    assert not rows.requires_grad
    assert not table.state_dict()


@pytest.mark.parametrize("ids", [[], [3], [69, 0, 5, 5]])
def test_piece_table_in_int8_is_within_half_a_step_and_can_go_back(lookup, ids):
    weight = torch.randn(70, 25, generator=torch.Generator().manual_seed(0))
    weight *= torch.arange(25)  # columns of every size, and one of zeros
    table, ids = PieceTable(weight), torch.tensor(ids, dtype=torch.int64)
    table.use_int8()
    errors = (table(ids, lookup) - weight[ids]).abs()
    assert (errors <= weight.abs().amax(0) / 253).all()
    assert errors.any() == bool(len(ids))
    table.use_int8(False)
    assert torch.equal(table(ids, lookup), weight[ids])


@pytest.mark.parametrize(
    ("lookup", "size", "padded", "waits"),
    [
        ("scan", 9000, [False, True], 1),
        ("scan", 9000, True, 0),
        ("scan", 9, False, 0),
        ("table", 9000, False, 0),
    ],
)
@pytest.mark.parametrize("kind", ["uncased", "tiny_unigram"])
def test_a_gpu_would_be_waited_for_once_at_most(
    request, monkeypatch, kind, lookup, size, padded, waits
):
    lexicon, _ = request.getfixturevalue(kind)
    monkeypatch.setattr(type(lexicon.splitter), "cpu_positions", 1)  # a group for each text
    table = PieceTable(torch.ones(9999, 8))
    with counting(host=lexicon.host_tables()) as counts:
        table(read(lexicon, ["a b" * (size // 3)] * 2, lookup, padded).ids, lookup)
    assert len(counts.waits) == waits, counts.waits
