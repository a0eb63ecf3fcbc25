"""From envelopes to embeddings, a batch at a time. One bad envelope never stops the others."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from stealth_model.crypto import MAX_TEXT_BYTES, AnyKey, BadEnvelope, Envelope, Unlocked, unlock
from stealth_model.encoder import Encoder, Lookup
from stealth_model.encoder.lexicon import Pieces
from stealth_model.errors import StealthError, UsageError

Envelopes = Iterable[Envelope | BadEnvelope]

BATCH_ENVELOPES = 512
_BATCH_BYTES = 1 << 20
_BATCH_CANDIDATES = 1 << 16


@dataclass(frozen=True)
class Embedded:
    """One envelope's unit vector [dim], or else why it has none."""

    id: str | None
    vector: np.ndarray | None = field(default=None, repr=False)
    error: str | None = None


@dataclass(frozen=True, repr=False)
class EmbeddedBatch:
    """`vectors` [unlocked, dim] and `pieces` cover the envelopes at `places`, failed or not."""

    rows: list[Embedded]
    places: list[int]
    vectors: np.ndarray
    pieces: Pieces | None
    as_rows: np.ndarray | None
    """The vectors that the messages would have in the corpus, if they were asked for."""


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - started


def embed_envelopes(
    envelopes: Envelopes,
    key: AnyKey,
    encoder: Encoder,
    *,
    lookup: Lookup = "scan",
    max_bytes: int = MAX_TEXT_BYTES,
) -> Iterator[Embedded]:
    """One item for each envelope, in order. An embedding gives away most of its text."""
    for batch in batches(envelopes):
        yield from embed_batch(batch, key, encoder, lookup, max_bytes, Stopwatch()).rows


def batches(envelopes: Envelopes, candidates: int = 1) -> Iterator[list[Envelope | BadEnvelope]]:
    """Lists bounded in count, in bytes and in the `candidates` of each, so that memory is too."""
    most = min(BATCH_ENVELOPES, _BATCH_CANDIDATES // candidates)
    batch: list[Envelope | BadEnvelope] = []
    size = 0
    for envelope in envelopes:
        if isinstance(envelope, Envelope):
            size += sum(len(variant.ciphertext) for variant in envelope.variants)
        elif not isinstance(envelope, BadEnvelope):
            raise UsageError("Expected envelopes. Get them from encrypt() or read_envelopes().")
        batch.append(envelope)
        if len(batch) >= most or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def embed_batch(
    batch: list[Envelope | BadEnvelope],
    key: AnyKey,
    encoder: Encoder,
    lookup: Lookup,
    max_bytes: int,
    stopwatch: Stopwatch,
    *,
    also_as_rows: bool = False,
) -> EmbeddedBatch:
    if not isinstance(key, AnyKey):
        raise UsageError("Expected a key. Get one from load_key() or Key.generate().")
    rows: dict[int, Embedded] = {}
    messages: dict[int, Unlocked] = {}
    try:
        with stopwatch.stage("unlock"):
            for place, envelope in enumerate(batch):
                if isinstance(envelope, BadEnvelope):
                    rows[place] = Embedded(envelope.id, error=envelope.error)
                    continue
                try:
                    messages[place] = unlock(envelope, key, max_bytes=max_bytes)
                except StealthError as error:
                    rows[place] = Embedded(envelope.id, error=str(error))
        with stopwatch.stage("encode"):
            unlocked, as_rows = list(messages.values()), None
            embeddings = encoder.embed(unlocked, lookup)
            if also_as_rows:
                as_rows = encoder.embed(unlocked, lookup, as_messages=False).vectors
    finally:
        for message in messages.values():
            message.wipe()
    for row, (place, message) in enumerate(messages.items()):
        cause = embeddings.errors.get(row)
        rows[place] = Embedded(message.id, None if cause else embeddings.vectors[row], cause)
    in_order = [rows[place] for place in range(len(batch))]
    return EmbeddedBatch(in_order, list(messages), embeddings.vectors, embeddings.pieces, as_rows)
