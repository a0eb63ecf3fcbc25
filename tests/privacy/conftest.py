import pytest

from stealth_model.crypto import Key


@pytest.fixture(scope="session")
def key():
    return Key.generate()


@pytest.fixture(scope="session")
def plaintext_embedder(tiny_space):
    """The second half of decrypt-then-embed, which each claim's check must catch."""
    pytest.importorskip("sentence_transformers")
    from stealth_model.encoder.baseline import PlaintextEmbedder

    return PlaintextEmbedder(tiny_space, device="cpu")
