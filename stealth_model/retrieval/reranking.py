"""A second look at the nearest entries (A.13.2). It changes their order, and never their scores.

It reads the message's pieces by plain indexing, so the `scan` lookup's guarantee ends before it.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Literal, get_args

import torch
from torch import Tensor

from stealth_model.data import Record
from stealth_model.encoder import Runtime
from stealth_model.encoder.lexicon import Lexicon, Pieces
from stealth_model.errors import UsageError
from stealth_model.retrieval.cross_encoder import DEFAULT_CROSS_ENCODER, CrossEncoder
from stealth_model.retrieval.index import Hit, Index
from stealth_model.retrieval.keywords import Keywords

Rerank = Literal["none", "keywords", "cross-encoder"]

SHORTLIST = 10
WEIGHTS: dict[Rerank, tuple[float, float, float]] = {
    "none": (1.0, 0.0, 0.0),
    "keywords": (1.0, 0.25, 0.0),
    "cross-encoder": (1.0, 0.1, 0.01),
}
"""Of the cosine, the keyword coverage and the logit. `scripts.measure.answers tune` chose them."""

_COUNTED_ROWS = 20_000  # enough to tell rare pieces from common ones


class Reranker:
    def __init__(
        self,
        index: Index,
        mode: Rerank,
        runtime: Runtime,
        cross_encoder: str = DEFAULT_CROSS_ENCODER,
    ) -> None:
        if mode not in get_args(Rerank):
            raise UsageError(f"Unknown rerank {mode!r}. Choose from {', '.join(WEIGHTS)}.")
        reference = index.space.reference
        self.cross_encoder = None
        if mode == "cross-encoder":
            self.cross_encoder = CrossEncoder(cross_encoder, reference, runtime)
        self._weights = torch.tensor(WEIGHTS[mode])
        self._lexicon = Lexicon.from_tokenizer(reference.tokenizer_file)
        sample = islice(index, 0, None, 1 + len(index) // _COUNTED_ROWS)
        documents = split(self._lexicon.read_public([record.text for record in sample]))
        self._keywords = Keywords(documents, len(reference.vocabulary))

    def reorder(self, messages: Sequence[Tensor], found: Sequence[list[Hit]]) -> list[list[Hit]]:
        """Reorder the first `SHORTLIST` of each message's hits. A message is its piece ids."""
        reordered = []
        for hits, evidence in zip(found, self.evidence(messages, found), strict=True):
            order = (evidence @ self._weights).argsort(descending=True, stable=True)
            reordered.append([hits[rank] for rank in order.tolist()] + hits[SHORTLIST:])
        return reordered

    def evidence(self, messages: Sequence[Tensor], found: Sequence[list[Hit]]) -> list[Tensor]:
        """For each message, [shortlist, 3]: the three things that `WEIGHTS` weighs."""
        shortlists = [hits[:SHORTLIST] for hits in found]
        texts = [_worded(hit.record) for hits in shortlists for hit in hits]
        read = iter(split(self._lexicon.read_public(texts)))
        tables, scored, pairs = [], [], []
        for message, hits in zip(messages, shortlists, strict=True):
            entries = list(islice(read, len(hits)))
            table = torch.zeros(len(hits), 3)
            table[:, 0] = torch.tensor([hit.score for hit in hits])
            table[:, 1] = self._keywords.coverage(message, entries)
            tables.append(table)
            # Cutting a long pair short would judge it on its opening, so it gets no logit at all.
            longest = len(message) + max(map(len, entries))
            if self.cross_encoder and longest <= self.cross_encoder.longest_pair:
                scored.append(table)
                pairs += [(message, entry) for entry in entries]
        if self.cross_encoder:
            logits = self.cross_encoder.score(pairs).split([len(table) for table in scored])
            for table, column in zip(scored, logits, strict=True):
                table[:, 2] = column
        return tables


def split(pieces: Pieces) -> list[Tensor]:
    """Each text's piece ids, without the spare slots of a padded one."""
    texts = zip(pieces.ids.cpu().split(pieces.slots), pieces.counts.tolist(), strict=True)
    return [ids[:count] for ids, count in texts]


def _worded(record: Record) -> str:
    """An alias can say little alone, so it is read together with its row's description."""
    description = record.fields.get("description", "")
    return record.text if description in ("", record.text) else f"{record.text}. {description}"
