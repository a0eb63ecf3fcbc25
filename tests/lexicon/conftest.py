from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache
from tokenizers import Tokenizer

from stealth_model.encoder.lexicon import Lexicon
from tests.lexicon import wordpiece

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
    path = folder / "tokenizer.json"
    wordpiece.tokenizer(**KINDS[kind]).save(str(path))
    return Lexicon.from_tokenizer(path), Tokenizer.from_file(str(path))


@pytest.fixture(scope="session")
def uncased(tmp_path_factory):
    """A lexicon, and the tokenizer that it must agree with."""
    return _pair("uncased", tmp_path_factory.mktemp("uncased"))


@pytest.fixture(scope="session")
def minilm():
    path = try_to_load_from_cache("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    if not isinstance(path, str):
        pytest.skip("the default reference is not downloaded: run `stealth prepare`")
    return Lexicon.from_tokenizer(Path(path)), Tokenizer.from_file(path)


@pytest.fixture(scope="session", params=[*KINDS, "minilm"])
def any_kind(request, tmp_path_factory):
    if request.param in ("uncased", "minilm"):
        return request.getfixturevalue(request.param)
    return _pair(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(params=["scan", "table"])
def lookup(request):
    return request.param
