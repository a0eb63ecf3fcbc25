"""What every study runs on: its models, with decrypt-then-embed and chance beside them."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from stealth_model._io import StrPath, digest
from stealth_model.crypto import DEFAULT_SCHEME, MAX_VARIANTS, Keyed, Unlocked, ciphers, get_scheme
from stealth_model.crypto.chosen import seal_chosen, variant_of
from stealth_model.encoder import PRESETS, Encoder, Space, load_encoder, resolve_runtime
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.network.backbone import chunks
from stealth_model.encoder.spaces.baseline import PlaintextEmbedder
from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation.baseline import DecryptThenEmbed
from stealth_model.evaluation.metrics.text import TextScorer
from stealth_model.evaluation.samples import Sample
from stealth_model.evaluation.workspace import Arrays, Workspace

BASELINE, CHANCE = "decrypt-then-embed", "chance"
MIN_TEXTS = 4
MAX_SCORES = 10**8
"""The most query-entry pairs that a study compares, which is 400 MB of scores."""


@dataclass(frozen=True)
class Pass:
    """One contender's embeddings of some texts. Times are per text."""

    vectors: np.ndarray = field(repr=False)
    unlock_ms: float = math.nan
    model_ms: float = math.nan
    """NaN where the network did not run, because it had already been given this very input."""


class Bench:
    """Encrypts texts under keys that `seed` determines, and has each contender embed them."""

    def __init__(
        self,
        models: Sequence[StrPath] | Mapping[str, Encoder] = PRESETS,
        *,
        space: Space | None = None,
        variants: int = 1,
        seed: int = 0,
        device: str = "auto",
        dtype: str = "auto",
        work: StrPath | None = None,
    ) -> None:
        """`work` is a folder for finished pieces, from which a repeated study resumes."""
        if not 1 <= variants <= MAX_VARIANTS:
            raise UsageError(f"`variants` is {variants}. Give a count from 1 to {MAX_VARIANTS}.")
        if not 0 <= seed < 2**31:
            raise UsageError(f"`seed` is {seed}. Give a number from 0 to {2**31 - 1}.")
        self.variants, self.seed = variants, seed
        self.runtime = resolve_runtime(device, dtype)
        self.placement: dict[str, Any] = {"device": device, "dtype": dtype}
        self.workspace = Workspace(work)
        self.encoders = (
            dict(models) if isinstance(models, Mapping) else self._load_all(models, space)
        )
        spaces = [encoder.space for encoder in self.encoders.values()]
        self.space = space or (spaces[0] if spaces else Space.default())
        if any(other.fingerprint != self.space.fingerprint for other in spaces):
            raise StealthError("The models belong to different spaces. Evaluate them apart.")
        self.names = [*self.encoders, BASELINE, CHANCE]

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "models": [*self.encoders],
            "reference": Path(self.space.reference_name).name,
            "runtime": str(self.runtime),
        }

    @cached_property
    def identity(self) -> list[Any]:
        """All that a result depends on, besides the study's own settings and data."""
        return [self.settings, self.variants, self.seed, self.space.fingerprint, self._weights]

    def readable(self, texts: Sequence[str]) -> list[bool]:
        return [slots > 0 for slots in self._lexicon.read_public(texts).slots]

    def usable(self, sample: Sample, least: int = MIN_TEXTS) -> Sample:
        """`sample` without the texts in which the reference finds nothing to read."""
        usable = sample.take(np.flatnonzero(self.readable(sample.texts)).tolist())
        if len(usable.texts) < least:
            raise StealthError(
                f"{sample.name} has {len(usable.texts)} distinct texts, and this study needs "
                f"{least}. Add texts, or raise `limit`."
            )
        return usable

    def reference(self, texts: Sequence[str]) -> np.ndarray:
        """`g`, by which every corpus is embedded."""
        inputs = ["reference", self.space.fingerprint, str(self.runtime), list(texts)]
        return self.workspace.array(inputs, lambda: self.space.embed(texts, **self.placement))

    def embeddings(
        self, texts: Sequence[str], scheme: str = DEFAULT_SCHEME, pool: np.ndarray | None = None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each contender's name and `[texts, dim]` vectors."""
        return ((name, found.vectors) for name, found in self.passes(texts, scheme, pool))

    def passes(
        self, texts: Sequence[str], scheme: str, pool: np.ndarray | None = None
    ) -> Iterator[tuple[str, Pass]]:
        """Chance gives each text a random row of `pool`, by default of the texts' own vectors."""
        messages, unlock_ms = self.unlocked(texts, scheme, self.variants)
        for name in (*self.encoders, BASELINE):
            found = self._embed(name, messages, scheme)
            ran = found["scheme"].tobytes().decode() == scheme
            model_ms = found["seconds"].item() * 1e3 / len(texts) if ran else math.nan
            yield name, Pass(found["vectors"], unlock_ms, model_ms)
        pool = found["vectors"] if pool is None else pool
        drawn = np.random.default_rng([self.seed, len(pool)]).integers(len(pool), size=len(texts))
        yield CHANCE, Pass(pool[drawn])

    def unlocked(
        self, texts: Sequence[str], scheme: str, variants: int
    ) -> tuple[list[Unlocked], float]:
        """Encrypt, then check the tags and derive the keystreams from the wire and key alone."""
        cipher, seed = get_scheme(scheme), f"{self.seed}/evaluation"
        sealed = [
            seal_chosen(text.encode(), scheme, seed=seed, step=0, sample=n, variants=variants)
            for n, text in enumerate(texts)
        ]

        def unlock(sent: Keyed) -> Keyed:
            variant = variant_of(sent, scheme)
            keystream = ciphers.checked_keystream(cipher, sent.key, variant, None)
            return Keyed.of(variant, keystream, sent.key)

        started = self._clock()
        messages = [Unlocked(m.id, m.padded, tuple(map(unlock, m.variants))) for m in sealed]
        return messages, (self._clock() - started) * 1e3 / len(texts)

    def with_text_metrics(
        self, answers: pd.DataFrame, texts: Sequence[str], scorer: TextScorer
    ) -> pd.DataFrame:
        """Add `scorer`'s columns to one contender's `answers`, whose index numbers the queries."""
        pairs = [[texts[place] for place in of] for of in (answers.index, answers["answer"])]
        inputs = ["text metrics", scorer.settings, pairs]
        scores = self.workspace.array(inputs, lambda: scorer.score(*pairs).to_numpy(float))
        return answers.assign(**dict(zip(scorer.columns, scores.T, strict=True)))

    def _embed(self, name: str, messages: list[Unlocked], scheme: str) -> Arrays:
        """The reader always runs. The network runs unless it has seen the same input before."""
        if name == BASELINE:
            firsts = (message.variants[0] for message in messages)
            given: Any = [ciphers.xor(v.ciphertext, v.keystream).decode() for v in firsts]
        else:
            given = _network_input(self.encoders[name], messages)

        def run() -> Arrays:
            baseline = self._baseline if name == BASELINE else None  # loaded before the clock
            started = self._clock()
            if baseline:
                vectors = baseline.embed(given)
            else:
                vectors = self.encoders[name].embed(messages, "table").vectors
            return {
                "vectors": vectors,
                "seconds": np.array([self._clock() - started]),
                "scheme": np.frombuffer(scheme.encode(), np.uint8),
            }

        model = [self._weights.get(name, name), self.space.fingerprint, str(self.runtime)]
        return self.workspace.arrays([model, given], run)

    def _clock(self) -> float:
        """CPU time, which other programs do not disturb. A GPU's work shows only on the wall."""
        return time.process_time() if self.runtime.device.type == "cpu" else time.perf_counter()

    def _load_all(self, models: Sequence[StrPath], space: Space | None) -> dict[str, Encoder]:
        addresses = list(dict.fromkeys(map(str, models)))
        names = [Path(address).resolve().name for address in addresses]
        if len({*names, BASELINE, CHANCE}) < len(names) + 2:
            raise UsageError("Two models have the same name. Rename one of their folders.")
        loaded = {}
        for address in sorted(addresses, key="full".__eq__):  # `full` is built on the others' space
            loaded[address] = load_encoder(address, space=space, **self.placement)
            space = loaded[address].space
        return {name: loaded[address] for name, address in zip(names, addresses, strict=True)}

    @cached_property
    def _weights(self) -> dict[str, list[str]]:
        return {name: [repr(e.config), e.weights_digest()] for name, e in self.encoders.items()}

    @cached_property
    def _baseline(self) -> DecryptThenEmbed:
        return DecryptThenEmbed(PlaintextEmbedder(self.space, **self.placement))

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon.from_tokenizer(self.space.reference.tokenizer_file)


def check_size(queries: int, entries: int) -> None:
    if queries < 1:
        raise UsageError(f"`queries` is {queries}. Give 1 or more.")
    if queries * entries > MAX_SCORES:
        raise UsageError(
            f"{queries:,} queries against {entries:,} texts is over {MAX_SCORES:,} comparisons. "
            "Lower `limit` or `queries`."
        )


@torch.no_grad()
def _network_input(encoder: Encoder, messages: list[Unlocked]) -> list[str]:
    """Digests of everything that the reader hands to the network."""
    digests = []
    for chunk in chunks([sum(len(v.wire) for v in m.variants) for m in messages]):
        tokens = encoder.read(messages[chunk], "table")
        keys = None if tokens.key_bits is None else tokens.key_bits.bool().cpu().numpy()
        pieces = tokens.pieces
        digests.append(digest([pieces.ids.cpu().numpy(), pieces.slots, tokens.per_message, keys]))
    return digests
