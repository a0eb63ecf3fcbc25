"""From envelopes to embeddings, a batch at a time. One bad envelope never stops the others."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from stealth_model.crypto import (
    MAX_TEXT_BYTES,
    AnyKey,
    BadEnvelope,
    Envelope,
    Unlocked,
    open_id,
    unlock,
)
from stealth_model.encoder import Encoder, Lookup
from stealth_model.encoder.spaces.legibility import MOST_UNKNOWN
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
        with unlocked(batch, [key] * len(batch), max_bytes, Stopwatch()) as (messages, errors):
            embeddings = encoder.embed(list(messages.values()), lookup)
        vectors = dict(zip(messages, embeddings.vectors, strict=True))
        places = list(messages)
        # Texts that the vocabulary lacks would all embed alike.
        if messages and embeddings.pieces is not None and encoder.config.reader == "lexicon":
            legibility = encoder.space.legibility
            unreadable = legibility.unknown_shares(embeddings.pieces, lookup) > MOST_UNKNOWN
            errors |= dict.fromkeys(compress(places, unreadable.tolist()), legibility.refusal)
        errors |= {places[row]: cause for row, cause in embeddings.errors.items()}
        for place, envelope in enumerate(batch):
            cause = errors.get(place)
            yield Embedded(open_id(envelope, key), None if cause else vectors[place], cause)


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


@contextmanager
def unlocked(
    batch: Sequence[Envelope | BadEnvelope],
    keys: Sequence[AnyKey],
    max_bytes: int,
    stopwatch: Stopwatch,
) -> Iterator[tuple[dict[int, Unlocked], dict[int, str]]]:
    """The messages and the errors, each by its place in `batch`. Keystreams are wiped after."""
    if not all(isinstance(key, AnyKey) for key in keys):
        raise UsageError("Expected a key. Get one from load_key() or Key.generate().")
    messages: dict[int, Unlocked] = {}
    errors: dict[int, str] = {}
    try:
        with stopwatch.stage("unlock"):
            for place, (envelope, key) in enumerate(zip(batch, keys, strict=True)):
                if isinstance(envelope, BadEnvelope):
                    errors[place] = envelope.error
                    continue
                try:
                    messages[place] = unlock(envelope, key, max_bytes=max_bytes)
                except StealthError as error:
                    errors[place] = str(error)
        yield messages, errors
    finally:
        for message in messages.values():
            message.wipe()
