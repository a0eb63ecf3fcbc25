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
    seen = set()

    def watch(frame, event, argument):
        if event == "c_call":
            module = argument.__module__ or type(argument.__self__).__module__
        else:
            module = frame.f_globals.get("__name__", "")
        # Once it is loaded, sentence-transformers has a hook that every later import goes through.
        is_import_hook = event != "c_call" and frame.f_code.co_name == "find_spec"
        if module.partition(".")[0] in TOKENIZER_PACKAGES and not is_import_hook:
            seen.add("native tokenizer" if event == "c_call" else "tokenizer")
        for value in (argument, *frame.f_locals.values()) if event == "return" else ():
            if type(value) is str and TEXT[:16] in value:
                seen.add("plaintext string")

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield seen
    finally:
        sys.setprofile(previous)


@pytest.mark.parametrize("lookup", ["scan", "table"])
def test_reconstruction_calls_no_tokenizer(any_encoder, key, lookup):
    index = Index.build(["left kidney chronic failure", "acute asthma"], space=any_encoder.space)
    reconstructor = Reconstructor(index, any_encoder, lookup=lookup)
    envelopes = [encrypt(TEXT, key, pad=False), encrypt(TEXT * 20, key, pad=True, variants=2)]
    with watching_calls() as seen:
        results = list(reconstructor.reconstruct(envelopes, key))
    assert seen == set()
    assert [result.candidates[0].text for result in results] == ["left kidney chronic failure"] * 2


def test_decrypt_then_embed_fails_this_check(plaintext_embedder, key):
    envelope = encrypt(TEXT, key, pad=False)
    with watching_calls() as seen:
        plaintext_embedder.embed([decrypt(envelope, key)])
    assert seen == {"tokenizer", "native tokenizer", "plaintext string"}
