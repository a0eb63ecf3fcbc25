"""Small Unigram tokenizers, with a precompiled map that has each kind of rule that XLM-R's has."""

import itertools
import json
import random
import shutil
import string
import struct
import unicodedata

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
# These expand, compose, or become a space and a mark.
CHANGED = "ﬁ\uff9e™‼\u0958ª½…ｶ\u0e33\u0340\u0344\xb4\u3316\ufdfa"
COMPOSED = "éÉậấǖが"
LETTERS = string.ascii_lowercase + "TM12!.<>/éậกา\u0e4d\u0301\u0300\u0915\u093c\u3099か中😀"


def precompiled(rules):
    """A double-array trie in which every node has a block of 256 units to itself."""
    units, blocks, strings = [256 << 10] + [0] * 511, {b"": 256}, b""
    for source, replacement in rules.items():
        key = source.encode()
        for size in range(1, len(key) + 1):
            place = blocks[key[: size - 1]] + key[size - 1]
            if key[:size] not in blocks:
                blocks[key[:size]] = len(units)
                units[place] = (place ^ len(units)) << 10 | key[size - 1]
                units += [0] * 256
        units[place] |= 0x100
        units[blocks[key]] = 1 << 31 | len(strings)
        strings += replacement.encode() + b"\0"
    return normalizers.Precompiled(
        struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + strings
    )


def rules():
    sources = [*CHANGED, *(unicodedata.normalize("NFD", c) for c in COMPOSED), "ｶ\uff9e", "ª\u0301"]
    found = {source: unicodedata.normalize("NFKC", source) for source in sources}
    return found | dict.fromkeys("\t\r\n\xa0\u200b\u200d▁", " ") | dict.fromkeys("\x01\x7f", "")


def vocabulary():
    """Scores are tenths, so that many cuts tie, or differ only by rounding."""
    rng = random.Random(0)
    stems = [*LETTERS, *map("".join, itertools.product("abc", repeat=2)), "aaa", "a" * 15]
    stems += ["".join(rng.choices(LETTERS, k=rng.randint(2, 4))) for _ in range(60)]
    stems += ["left", "kidney", "chronic", "failure", "acute", "lung", "ЖЯ", "aЯ"]  # no Ж or Я
    pieces = ["▁", "a▁b", "▁▁", *stems, *(f"▁{stem}" for stem in stems if rng.random() < 0.7)]
    pieces += string.ascii_uppercase
    return {piece: -rng.randint(20, 26) / 10 for piece in pieces}


def tokenizer(scores=None, split_whitespace=True, byte_fallback=False):
    entries = dict.fromkeys(SPECIALS, 0.0) | (scores or vocabulary())
    made = Tokenizer(models.Unigram(list(entries.items()), 3, byte_fallback))
    normaliser, marker = precompiled(rules()), pre_tokenizers.Metaspace()
    if split_whitespace:
        marker = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), marker])
    else:
        normaliser = normalizers.Sequence([normaliser, normalizers.Replace(Regex(" {2,}"), " ")])
    made.normalizer, made.pre_tokenizer = normaliser, marker
    made.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    made.add_special_tokens(SPECIALS)
    return made


def reference(wordpiece_reference, folder):
    """A copy of a BERT sentence encoder that reads `tokenizer()`'s pieces."""
    skip = shutil.ignore_patterns("vocab.txt")
    shutil.copytree(wordpiece_reference, folder, ignore=skip, dirs_exist_ok=True)
    made = tokenizer()
    made.save(str(folder / "tokenizer.json"))
    config = json.loads((folder / "config.json").read_text())
    config["vocab_size"] = made.get_vocab_size()
    (folder / "config.json").write_text(json.dumps(config))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    weights = load_file(wordpiece_reference / "model.safetensors")
    weights["embeddings.word_embeddings.weight"] = torch.randn(
        config["vocab_size"], config["hidden_size"], generator=torch.Generator().manual_seed(0)
    )
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder
