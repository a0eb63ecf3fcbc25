import pytest

from stealth_model.crypto import Key
from stealth_model.encoder import Space, load_encoder
from tests.lexicon import unigram


@pytest.fixture(scope="session")
def key():
    return Key.generate()


@pytest.fixture(scope="session")
def unigram_space(tiny_reference, tmp_path_factory):
    folder = unigram.reference(tiny_reference, tmp_path_factory.mktemp("unigram-reference"))
    return Space.fit(str(folder), ["acute asthma", "heart failure"])


@pytest.fixture(scope="session")
def unigram_encoder(unigram_space):
    return load_encoder(space=unigram_space, device="cpu")


@pytest.fixture(scope="session", params=["tiny_encoder", "unigram_encoder"])
def any_encoder(request):
    """One for each kind of tokenizer."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def plaintext_embedder(any_encoder):
    """The second half of decrypt-then-embed, which each claim's check must catch."""
    pytest.importorskip("sentence_transformers")
    from stealth_model.encoder.spaces.baseline import PlaintextEmbedder

    return PlaintextEmbedder(any_encoder.space, device="cpu")
