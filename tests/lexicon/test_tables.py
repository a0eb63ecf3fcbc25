"""Which tokenizers are accepted, and the cache of their tables."""

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from stealth_model.encoder.lexicon import Lexicon, tables
from stealth_model.errors import StealthError
from tests.lexicon import unigram
from tests.lexicon.wordpiece import as_lists, expected_pieces, tokenizer

TEXTS = ["Abc é.", "中 z"]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("STEALTH_CACHE", str(tmp_path / "cache"))

    def save(made):
        made.save(str(tmp_path / "tokenizer.json"))
        return tmp_path / "tokenizer.json"

    return save


def assert_reads(path):
    found = as_lists(Lexicon.from_tokenizer(path).read_public(TEXTS))
    assert found == expected_pieces(Tokenizer.from_file(str(path)), TEXTS)


def altered(make=tokenizer, **parts):
    made = make()
    for name, part in parts.items():
        setattr(made, name, part)
    return made


def with_added_word():
    made = tokenizer()
    made.add_tokens(["covid"])
    return made


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Tokenizer(models.BPE()), "model is BPE, not WordPiece"),
        (lambda: altered(normalizer=normalizers.NFKC()), "normalizer is NFKC"),
        (lambda: altered(pre_tokenizer=pre_tokenizers.Whitespace()), "pre_tokenizer is Whitespace"),
        (with_added_word, "words added"),
        (lambda: tokenizer(["a"]), "no piece for unknown words"),
        (lambda: tokenizer(longest_word=5000), "word limit"),
        (lambda: tokenizer(["[UNK]", "##\U0001d165", "##\U0001d16d"]), "get reordered"),
        (lambda: altered(unigram.tokenizer, normalizer=normalizers.NFKC()), "normalizer is not"),
        (
            lambda: altered(unigram.tokenizer, pre_tokenizer=pre_tokenizers.Metaspace()),
            "mark words",
        ),
        (
            lambda: altered(unigram.tokenizer, normalizer=unigram.precompiled({"a": "b"})),
            "nmt_nfkc",
        ),
        (lambda: unigram.tokenizer(byte_fallback=True), "unknown characters"),
        (lambda: unigram.tokenizer({"a": -1.0}), "no piece for a space"),
        (lambda: unigram.tokenizer({"▁": -1.0, "a" * 65: -1.0}), "over 64 characters"),
        (lambda: unigram.tokenizer({"▁": 1.0}), "not logarithms"),
    ],
)
def test_a_tokenizer_that_cannot_be_matched_is_refused(saved, make, cause):
    with pytest.raises(StealthError, match=f"{cause}.*Choose a BERT-family reference"):
        Lexicon.from_tokenizer(saved(make()))


@pytest.mark.parametrize("content", [None, b"", b"{}", b"\xff\xfe", b"[1, 2"])
def test_a_missing_or_broken_file_is_refused(tmp_path, content):
    path = tmp_path / "tokenizer.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(StealthError, match=r"tokenizer\.json"):
        Lexicon.from_tokenizer(path)


def test_tables_are_built_once_for_each_tokenizer(saved, monkeypatch):
    assert_reads(saved(tokenizer(["[UNK]", "z"])))
    assert_reads(path := saved(tokenizer()))
    monkeypatch.delattr(tables, "_build")
    assert_reads(path)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"\1" * 9])
def test_a_damaged_cache_is_rebuilt(saved, tmp_path, damage):
    assert_reads(path := saved(tokenizer()))
    (cached,) = (tmp_path / "cache" / "lexicons").iterdir()
    sound = cached.read_bytes()
    cached.write_bytes(damage(sound))
    assert_reads(path)
    assert cached.read_bytes() == sound


def test_a_cache_that_cannot_be_written_is_done_without(saved, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert_reads(saved(tokenizer()))
