"""Heads for the tiny encoder, and a short way from texts to their mentions."""

import torch

from stealth_model.crypto import Key, encrypt, unlock
from stealth_model.findings.finder import Finder
from stealth_model.findings.slots import slots_for
from stealth_model.findings.tagger import Kind, Tagger, TaggerConfig

KEY = Key.generate()


def random_finder(encoder):
    """Its weights are large enough to give every kind of tag."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        tagger = Tagger(TaggerConfig(encoder.space.fingerprint, encoder.config.width, 16, 16, 2))
        for weight in tagger.parameters():
            if weight.ndim > 1:
                torch.nn.init.normal_(weight, std=0.5)
    return Finder(encoder, tagger.eval())


def scripted_finder(encoder, script):
    """A character for each piece: `.` for none, and p, a, f or s (aside), as a capital to begin."""
    kinds = torch.tensor([".pafs".index(letter.lower()) for letter in script])
    starts = torch.tensor([1.0 if letter.isupper() else -1.0 for letter in script])
    return Finder(encoder, lambda *_: (20.0 * torch.eye(len(Kind))[kinds], starts))


def chunk_of(encoder, texts, pad=False, lookup="table"):
    messages = [unlock(encrypt(text, KEY, pad=pad), KEY) for text in texts]
    [chunk] = encoder.encode(messages, lookup, keep_states=True)
    return chunk


def read(finder, *texts, pad=False):
    slots = [slots_for(len(text.encode())) for text in texts]
    return finder.read(chunk_of(finder.encoder, texts, pad), slots)


def alone(encoder, *texts):
    return chunk_of(encoder, texts).encoded.messages
