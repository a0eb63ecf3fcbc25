"""Both lookups give exactly the tokenizer's pieces."""

import json
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stealth_kernels import compiled, scan
from stealth_model.encoder.lexicon.lookups import steps_for
from tests.lexicon.wordpiece import ALONE, LETTERS, ODDITIES, assert_agrees

CORNERS = [
    "",
    " ",
    "\x00\u200b",
    "[SEP] a[SEP]b [UNK]",
    "##a a##b",
    "ΣΑΣ σας aΣ",
    "İi ẞß",
    "각가 \u1100\u1161\u11a8 힣",
    "a\U0001d16d\U0001d165 a\U0001d165\u0301\U0001d165 a\u0301\u0323b \U0001d15f",
    "a\u200bb a\xadb a\x0bb a\x85b",
    "中a丽\U0002f800国b a≠b",
    "telecommunications telecommunication telecommunicationss",
    *("a" * size for size in (15, 16, 17, 99, 100, 101, 127, 128, 129, 300)),
    "a" * 100 + ".a " + "a\u0301" * 100 + " " + "각" * 33 + " " + "각" * 34,
    "a" * 99 + "\u0378 \u0378" + "a" * 99 + " a",
]


def awkward_texts(count, seed):
    rng = random.Random(seed)
    pools = ["abc ", "a" * 60 + "b ", LETTERS + " ", LETTERS * 2 + ALONE + ODDITIES]
    return ["".join(rng.choices(rng.choice(pools), k=rng.randint(0, 70))) for _ in range(count)]


def test_corners_and_awkward_mixtures(any_kind, lookup):
    assert_agrees(any_kind, CORNERS + awkward_texts(600, seed=0), lookup)


def test_a_text_read_alone(uncased, lookup):
    for text in CORNERS:
        assert_agrees(uncased, [text], lookup)


@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(st.lists(st.text(st.characters(codec="utf-8") | st.sampled_from(LETTERS)), max_size=12))
def test_arbitrary_unicode(any_kind, texts):
    assert_agrees(any_kind, texts, "scan")
    assert_agrees(any_kind, texts, "table")


def test_every_character_of_the_first_three_planes(minilm):
    points = [*range(0xD800), *range(0xE000, 0x30000), *range(0xE0000, 0xE0200)]
    words = [f"a{chr(point)}b" for point in points]
    texts = [" ".join(words[start : start + 500]) for start in range(0, len(words), 500)]
    assert_agrees(minilm, texts, "table")


def test_a_few_at_a_time_find_both_sides_of_every_boundary(minilm):
    keys, values = minilm[0].splitter.match_keys, minilm[0].splitter.match_values
    below = (keys - torch.tensor([[0], [0], [1]])).clamp(min=0)
    for queries in torch.cat([keys, below], 1).split(scan.few.MOST_QUERIES, 1):
        found = [steps_for(how).search(keys, values, queries) for how in ("scan", "table")]
        assert torch.equal(*found)


def test_texts_of_64_kib_among_short_ones(uncased, lookup):
    long = "".join(awkward_texts(1500, seed=1)).encode()[: 1 << 16].decode(errors="ignore")
    assert len(long.encode()) > 65_000
    assert_agrees(uncased, ["ab", long, "", "a" * (1 << 16), "c."], lookup)


def test_the_scan_needs_no_compiled_code(uncased, monkeypatch):
    monkeypatch.setattr(compiled, "library", lambda _: "llvmlite is not installed")
    assert_agrees(uncased, CORNERS + awkward_texts(100, seed=2), "scan")


@pytest.mark.parametrize("name", ["multilingual", "technical"])
def test_real_text(minilm, shared_data, name, lookup):
    with (shared_data / "eval" / f"{name}.jsonl").open(encoding="utf-8") as lines:
        assert_agrees(minilm, [json.loads(line)["text"] for line in lines], lookup)
