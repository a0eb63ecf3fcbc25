"""A real multilingual encoder, from envelopes to the rows of an English FAQ."""

import pytest
from huggingface_hub import try_to_load_from_cache

from stealth_model.crypto import Key, encrypt, unlock
from stealth_model.encoder import load_encoder
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index
from tests.lexicon.unigram import MULTILINGUAL

MESSAGES = {
    "ฉันลืมรหัสผ่าน ต้องทำอย่างไร": "How do I reset my password?",
    "Chcę dostać zwrot pieniędzy": "How can I get a refund?",
    "注文した荷物はいつ届きますか": "When will my order arrive?",
}
FAQ = ["What are your opening hours?", *MESSAGES.values(), "How do I delete my account?"]


@pytest.fixture(scope="module")
def index():
    pytest.importorskip("sentence_transformers")
    if not isinstance(try_to_load_from_cache(MULTILINGUAL, "model.safetensors"), str):
        pytest.skip(f"{MULTILINGUAL} is not downloaded: index a corpus with it as the reference")
    return Index.build(FAQ, reference=MULTILINGUAL, device="cpu")


@pytest.fixture(scope="module")
def encoder(index):
    return load_encoder(space=index.space, device="cpu")


@pytest.mark.parametrize("lookup", ["scan", "table"])
def test_a_message_finds_its_english_row(index, encoder, lookup):
    key = Key.generate()
    envelopes = [encrypt(text, key, pad=True) for text in MESSAGES]
    results = Reconstructor(index, encoder, lookup=lookup).reconstruct(envelopes, key)
    assert [result.candidates[0].text for result in results] == list(MESSAGES.values())


def test_the_embeddings_are_those_of_sentence_transformers(encoder):
    key, texts = Key.generate(), [*MESSAGES, "Cafe\u0301 ½ ｶﾞ 👍 \u0378"]
    vectors = encoder.embed([unlock(encrypt(text, key), key) for text in texts]).vectors
    expected = PlaintextEmbedder(encoder.space, device="cpu").embed(texts)
    assert (vectors * expected).sum(1).min() >= 0.999
