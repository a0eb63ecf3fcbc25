"""No tokenizer is called on private input, and no function is handed it as a string."""

import sys
from contextlib import contextmanager

import pytest

from stealth_model.crypto import encrypt
from stealth_model.crypto.plaintext import decrypt
from stealth_model.pipeline import Reconstructor
from stealth_model.retrieval import Index

TEXT = "chronic failure of the left kidney"
TOKENIZER_PACKAGES = {"tokenizers", "transformers", "sentence_transformers"}


@contextmanager
def watching_calls():
    """Sees every call, into Python or into an extension, and every value that Python returns."""
    findings = set()

    def watch(frame, event, argument):
        if event == "c_call":
            module = argument.__module__ or type(argument.__self__).__module__
        else:
            module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] in TOKENIZER_PACKAGES:
            findings.add("native tokenizer" if event == "c_call" else "tokenizer")
        for value in (argument, *frame.f_locals.values()) if event == "return" else ():
            if type(value) is str and TEXT[:16] in value:
                findings.add("plaintext string")

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield findings
    finally:
        sys.setprofile(previous)


@pytest.mark.parametrize("lookup", ["scan", "table"])
def test_reconstruction_calls_no_tokenizer(any_encoder, key, lookup):
    index = Index.build(["left kidney chronic failure", "acute asthma"], space=any_encoder.space)
    reconstructor = Reconstructor(index, any_encoder, lookup=lookup)
    envelopes = [encrypt(TEXT, key, pad=False), encrypt(TEXT * 20, key, pad=True, variants=2)]
    with watching_calls() as findings:
        results = list(reconstructor.reconstruct(envelopes, key))
    assert findings == set()
    assert [result.candidates[0].text for result in results] == ["left kidney chronic failure"] * 2


def test_decrypt_then_embed_fails_this_check(plaintext_embedder, key):
    envelope = encrypt(TEXT, key, pad=False)
    with watching_calls() as findings:
        plaintext_embedder.embed([decrypt(envelope, key)])
    assert findings == {"tokenizer", "native tokenizer", "plaintext string"}
