"""Everything that the models make of a run of messages. What is secret stays in tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stealth_model.crypto import Unlocked
from stealth_model.encoder import Encoder, Lookup
from stealth_model.encoder.lexicon import Pieces
from stealth_model.findings.coder import Coder
from stealth_model.findings.finder import Finder
from stealth_model.findings.mentions import Mentions
from stealth_model.findings.slots import slots_for


@dataclass(frozen=True, repr=False)
class Reading:
    vectors: Tensor
    """`[messages, dim]`"""
    as_rows: Tensor | None
    """The vectors that the messages would have in the corpus, where those differ."""
    unknown: Tensor
    """`[messages]` the share of each that the vocabulary lacks."""
    mentions: Mentions | None
    """If the model has a head that finds them."""
    pieces: Pieces
    errors: dict[int, str]


@torch.inference_mode()
def read_messages(
    messages: Sequence[Unlocked],
    encoder: Encoder,
    finder: Finder | None,
    coder: Coder | None,
    lookup: Lookup,
) -> Iterator[Reading]:
    has_pieces = encoder.config.reader == "lexicon"
    for chunk in encoder.encode(messages, lookup, keep_states=finder is not None):
        own, pieces = messages[chunk.span], chunk.tokens.pieces
        as_rows, mentions, unknown = None, None, torch.zeros(len(own))
        if has_pieces:
            unknown = encoder.space.legibility.unknown_shares(pieces, lookup)
        if has_pieces and encoder.space.prompts.differ:
            as_rows = encoder(chunk.tokens, lookup, as_messages=False).messages.cpu()
        if finder and any(pieces.slots):
            counts = [slots_for(len(message.variants[0].ciphertext)) for message in own]
            mentions = finder.read(chunk, counts, lookup, coder.read if coder else None)
        vectors = chunk.encoded.messages.cpu()
        yield Reading(vectors, as_rows, unknown, mentions, pieces, chunk.errors)
