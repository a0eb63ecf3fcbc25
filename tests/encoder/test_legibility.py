"""No answer rests on pieces that the vocabulary lacks."""

import pytest

from stealth_model.crypto import Key, encrypt, unlock
from stealth_model.encoder.spaces.legibility import MOST_UNKNOWN, MULTILINGUAL_REFERENCE
from stealth_model.pipeline import Reconstructor, embed_envelopes
from stealth_model.retrieval import Index
from tests.privacy.tracing import traced

KEY = Key.generate()
THAI = ["ฉันจะขอเงินคืนได้อย่างไร?", "ฉันจะรีเซ็ต PIN ได้อย่างไร?", "คำสั่งซื้อของฉันอยู่ที่ไหน"]
UNREADABLE = ["退款", "👍", "great 👍", "👍!!!!", *THAI]
READABLE = ["How do I reset my password?", "Cancel my order", "the courier was very quick 👍"]


@pytest.fixture(scope="module")
def index():
    return Index.build(UNREADABLE + READABLE)


@pytest.fixture(scope="module")
def ask(index, full_encoder):
    def ask(text, corpus=index, pad=False, **options):
        reconstructor = Reconstructor(corpus, full_encoder, **options)
        [result] = reconstructor.reconstruct([encrypt(text, KEY, pad=pad)], KEY)
        return result

    return ask


def test_an_unreadable_text_gets_no_embedding_to_store_or_search(full_encoder):
    envelopes = [encrypt(text, KEY) for text in ["", *UNREADABLE, *READABLE]]
    envelopes.insert(0, encrypt("fever", Key.generate()))
    _, _, *rows = embed_envelopes(envelopes, KEY, full_encoder)
    refused = [row.vector is None and "cannot read" in row.error for row in rows]
    assert refused == [True] * len(UNREADABLE) + [False] * len(READABLE)


@pytest.mark.parametrize("text", ["密码", "👎", "great 👎", "👎!!!!", *THAI])
@pytest.mark.parametrize("options", [{"lookup": "table"}, {"pad": True}])
def test_an_unreadable_message_is_told_so(ask, text, options):
    result = ask(text, **options)
    assert (result.status, result.candidates) == ("error", ())
    assert "cannot read" in result.error and MULTILINGUAL_REFERENCE in result.error


@pytest.mark.parametrize("row", READABLE[:2])
def test_a_stray_emoji_does_not_cost_the_answer(ask, row):
    result = ask(f"{row} 😡", pad=True)
    assert (result.status, result.text) == ("related", row)


def test_unknown_pieces_do_not_show_that_two_texts_are_the_same(ask):
    result = ask("the courier was very quick 👎")
    assert (result.status, result.score) == ("related", 1)


@pytest.mark.parametrize("rerank", ["none", "keywords"])
def test_unreadable_rows_are_counted_and_attract_nothing(ask, index, rerank):
    assert (len(index), index.count_unreadable()) == (10, 7)
    [[nearest]] = index.search(index.space.embed(["great"]), 1)
    assert nearest.record.text == "great 👍" and nearest.score > 0.6
    result = ask("great", rerank=rerank)
    assert result.status == "no_match" and {c.text for c in result.candidates} == set(READABLE)
    assert ask("great", Index.build(THAI), rerank=rerank).candidates == ()


def test_reading_distinct_words_first_changes_no_verdict(tiny_encoder):
    legibility, lexicon = tiny_encoder.space.legibility, tiny_encoder.backbone.reader.lexicon
    long = "a" * 101
    texts = [
        "",
        " ",
        "fever",
        long,
        f"fever\t{long}",
        f"a b c d {long}",
        "a  中",
        "\ud800 中",
        long,
    ]
    shares = legibility.unknown_shares(lexicon.read_public(texts), "table")
    assert legibility.unreadable(texts) == (shares > MOST_UNKNOWN).tolist()
    assert legibility.unreadable(texts)[2:6] == [False, True, True, False]
    assert legibility.unreadable([]) == []


def test_the_unknown_share_stays_in_its_tensor(tiny_encoder):
    legibility, traces, shares = tiny_encoder.space.legibility, [], []
    for text in "fever", "fever", "中 中 pain, ab":  # the first run fills caches
        message = unlock(encrypt(text, KEY, pad=True), KEY)
        with traced(tiny_encoder) as trace:
            pieces = tiny_encoder.read([message], "scan").pieces
            share = legibility.unknown_shares(pieces, "scan")
        traces.append(trace)
        shares.append(share.item())
    _, readable, unreadable = traces
    assert readable.operations == unreadable.operations
    assert readable.misuses == unreadable.misuses == set()
    assert [exit.tolist() for exit in readable.exits] == [[16], [True]]
    assert [exit.tolist() for exit in unreadable.exits] == [[16], [True]]
    assert shares[1] == 0 and shares[2] > MOST_UNKNOWN
