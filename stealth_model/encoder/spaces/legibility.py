"""How much of a text the reference's vocabulary lacks. All such parts embed alike."""

from collections.abc import Sequence
from itertools import compress
from typing import cast

import numpy as np
import torch
from torch import Tensor

from stealth_model.encoder.lexicon import Lexicon, Lookup, Pieces
from stealth_model.encoder.lexicon.lookups import steps_for
from stealth_model.encoder.spaces.reference import Reference

MULTILINGUAL_REFERENCE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_UNKNOWN = 0.25
"""A text with a larger share is unreadable. This lets three words carry one emoji."""


class Legibility:
    def __init__(self, reference: Reference) -> None:
        self._lexicon = Lexicon.from_tokenizer(reference.tokenizer_file)
        vocabulary = reference.vocabulary
        is_word = torch.zeros(max(vocabulary.values()) + 1, dtype=torch.int64)
        is_word[[n for piece, n in vocabulary.items() if any(map(str.isalnum, piece))]] = 1
        is_word[0] = 0  # what spare slots hold
        self._run_starts = is_word.diff(prepend=torch.tensor([1])).nonzero().T.contiguous()
        self._run_values = is_word[self._run_starts[0]]
        self.advice = (
            f"Index the corpus with the reference {MULTILINGUAL_REFERENCE}, "
            "which reads most languages and emoji."
            if reference.name != MULTILINGUAL_REFERENCE
            else "Index the corpus with a reference that knows them."
        )
        self.refusal = f"The model cannot read this text's script or symbols. {self.advice}"

    def unknown_shares(self, pieces: Pieces, lookup: Lookup) -> Tensor:
        """`[texts]` the share of unknown pieces, as secret as the pieces are.

        Punctuation does not count: a question mark makes no question readable.
        """
        unknown = cast(Tensor, pieces.unknown).cpu()
        if not any(pieces.slots):
            return unknown.float()
        ids = pieces.ids.cpu()[None]
        is_word = steps_for(lookup).search(self._run_starts, self._run_values, ids)
        owners = torch.as_tensor(np.arange(len(pieces.slots)).repeat(pieces.slots))
        words = torch.zeros_like(unknown).index_add_(0, owners, is_word)
        return unknown / torch.maximum(words, unknown).clamp_(min=1)

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        """Of texts that are no secret.

        Most have no unknown piece, which their far fewer distinct words can show. Only in ASCII
        does a word's reading never depend on its neighbours.
        """
        words = list(set(" ".join(filter(str.isascii, texts)).split(" ")))
        unknown = cast(Tensor, self._lexicon.read_public(words).unknown).tolist()
        strange = set(compress(words, unknown))
        doubtful = [
            text
            for text in texts
            if not text.isascii() or (strange and not strange.isdisjoint(text.split(" ")))
        ]
        shares = self.unknown_shares(self._lexicon.read_public(doubtful), "table")
        refused = set(compress(doubtful, (shares > MOST_UNKNOWN).tolist()))
        return [text in refused for text in texts]
