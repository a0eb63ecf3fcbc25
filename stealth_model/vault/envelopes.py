"""From envelopes into the vault, with no unsealed embedding on disk in between."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from stealth_model.crypto import MAX_TEXT_BYTES, AnyKey
from stealth_model.encoder import Encoder
from stealth_model.encoder.lexicon import Lookup
from stealth_model.pipeline import Embedded, embed_envelopes
from stealth_model.pipeline.embedding import Envelopes
from stealth_model.vault.entries import Entry, Neighbour
from stealth_model.vault.vault import OnDamage, Vault, refuse

__all__ = ["Outcome", "add_envelopes", "search_envelopes"]

_BATCH = 512
_NO_SUBJECT = "No subject is given for this id. Add its row to `subjects`."
_TAKEN = "Its subject has another record under this id. Use new ids, or give `replace=True`."


@dataclass(frozen=True)
class Outcome:
    """What became of one envelope."""

    id: str | None
    error: str | None = None
    neighbours: list[Neighbour] = field(default_factory=list)


def add_envelopes(
    vault: Vault,
    envelopes: Envelopes,
    key: AnyKey,
    encoder: Encoder,
    subjects: str | Mapping[str, str],
    *,
    replace: bool = False,
    lookup: Lookup = "scan",
    max_bytes: int = MAX_TEXT_BYTES,
) -> Iterator[Outcome]:
    """`subjects` is one name for all, or a name for each id. An outcome follows its commit."""
    for batch in _embedded(vault, envelopes, key, encoder, lookup, max_bytes):
        errors = [row.error for row in batch]
        entries: dict[int, Entry] = {}
        for place, row in enumerate(batch):
            if row.id is None or row.vector is None:
                continue
            if isinstance(subjects, str):
                entries[place] = Entry(subjects, row.id, row.vector)
            elif row.id in subjects:
                entries[place] = Entry(subjects[row.id], row.id, row.vector)
            else:
                errors[place] = _NO_SUBJECT
        places = list(entries)
        for refused in vault.add(entries.values(), replace=replace):
            errors[places[refused]] = _TAKEN
        yield from (Outcome(row.id, error) for row, error in zip(batch, errors, strict=True))


def search_envelopes(
    vault: Vault,
    envelopes: Envelopes,
    key: AnyKey,
    encoder: Encoder,
    *,
    top_k: int = 5,
    subject: str | None = None,
    lookup: Lookup = "scan",
    max_bytes: int = MAX_TEXT_BYTES,
    on_damage: OnDamage = refuse,
) -> Iterator[Outcome]:
    """The records nearest to each envelope, among all or among one subject's."""
    for batch in _embedded(vault, envelopes, key, encoder, lookup, max_bytes):
        vectors = [row.vector for row in batch if row.vector is not None]
        queries = np.array(vectors).reshape(-1, encoder.space.dim)
        found = iter(vault.search(queries, top_k, subject=subject, on_damage=on_damage))
        for row in batch:
            yield Outcome(row.id, row.error, [] if row.vector is None else next(found))


def _embedded(
    vault: Vault,
    envelopes: Envelopes,
    key: AnyKey,
    encoder: Encoder,
    lookup: Lookup,
    max_bytes: int,
) -> Iterator[list[Embedded]]:
    vault.require_space(encoder.space.fingerprint, encoder.space.dim)
    rows = embed_envelopes(envelopes, key, encoder, lookup=lookup, max_bytes=max_bytes)
    while batch := list(islice(rows, _BATCH)):
        yield batch
