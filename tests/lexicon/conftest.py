from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer

from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.spaces.hub import DEFAULT_REFERENCE, model_folder
from tests.lexicon import unigram, wordpiece

KINDS = {
    "uncased": {},
    "cased": {"lowercase": False},
    "unusual": {
        "strip_accents": False,
        "clean_text": False,
        "handle_chinese_chars": False,
        "prefix": "",
        "longest_word": 16,
    },
}


def _pair(kind, folder):
    return _saved(wordpiece.tokenizer(**KINDS[kind]), folder)


def _saved(tokenizer, folder):
    path = folder / "tokenizer.json"
    tokenizer.save(str(path))
    return _loaded(path)


@pytest.fixture(scope="session")
def uncased(tmp_path_factory):
    """A lexicon, and the tokenizer that it must agree with."""
    return _pair("uncased", tmp_path_factory.mktemp("uncased"))


def _loaded(path):
    return Lexicon.from_tokenizer(path), Tokenizer.from_file(str(path))


@pytest.fixture(scope="session")
def minilm():
    return _loaded(model_folder(DEFAULT_REFERENCE) / "tokenizer.json")


@pytest.fixture(scope="session")
def multilingual():
    name = unigram.MULTILINGUAL
    path = try_to_load_from_cache(name, "tokenizer.json")
    if not isinstance(path, str):
        pytest.skip(f"{name} is not downloaded: run `hf download {name} tokenizer.json`")
    return _loaded(Path(path))


@pytest.fixture(scope="session")
def tiny_unigram(tmp_path_factory):
    return _saved(unigram.tokenizer(), tmp_path_factory.mktemp("unigram"))


@pytest.fixture(scope="session")
def spaced_unigram(tmp_path_factory):
    return _saved(unigram.tokenizer(split_whitespace=False), tmp_path_factory.mktemp("unigram"))


@pytest.fixture(scope="session", params=["tiny_unigram", "spaced_unigram", "multilingual"])
def any_unigram(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=[*KINDS, "minilm"])
def any_kind(request, tmp_path_factory):
    if request.param in ("uncased", "minilm"):
        return request.getfixturevalue(request.param)
    return _pair(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(params=["scan", "table"])
def lookup(request):
    return request.param
