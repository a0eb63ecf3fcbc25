"""The texts under audit, divided into those that the adversary knows and those it wants."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from stealth_model._io import StrPath
from stealth_model.attacks.words import ModelWords, content_words
from stealth_model.crypto import DEFAULT_SCHEME, Keyed, Unlocked
from stealth_model.crypto.chosen import seal_chosen
from stealth_model.crypto.ciphers import xor
from stealth_model.encoder import Encoder, load_encoder
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.errors import StealthError, UsageError
from stealth_model.evaluation.samples import Sample
from stealth_model.retrieval import Index
from stealth_model.training.splits import part_of

MIN_TEXTS, DEFAULT_TEXTS, MAX_TEXTS = 50, 2_000, 50_000
DEFAULT_BYTES = 256 * 1024
MIN_PART = 5
MAX_INDEX_ROWS = 200_000

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class AuditSample:
    """Embeds only when an attack needs it, and only once.

    The adversary knows the four fifths that `stealth train` would train on. `known` and `held_out`
    are positions in `texts`.
    """

    def __init__(
        self,
        texts: Iterable[str],
        model: Encoder | StrPath = "full",
        *,
        vectors: np.ndarray | None = None,
        index: Index | None = None,
        name: str = "texts",
        limit: int | None = None,
        seed: int = 0,
    ) -> None:
        """Draw `limit` distinct texts; by default 2,000, or as many as fit in 256 KiB.

        `vectors` [texts, dim] are the reference's embeddings of `texts`, where they already exist.
        `index` is the corpus that `output` searches in place of the known texts.
        """
        if limit is not None and not MIN_TEXTS <= limit <= MAX_TEXTS:
            raise UsageError(f"`limit` is {limit}. Choose {MIN_TEXTS} to {MAX_TEXTS:,} texts.")
        if not 0 <= seed < 2**63:
            raise UsageError(f"`seed` is {seed}. Choose a whole number from 0.")
        if index is not None and len(index) > MAX_INDEX_ROWS:
            raise StealthError(f"The index has over {MAX_INDEX_ROWS:,} rows. Give a smaller one.")
        given = None
        if vectors is not None:
            texts = list(texts)
            if len(vectors) != len(texts):
                raise StealthError(f"{len(vectors)} vectors for {len(texts)} texts. Give one each.")
            given = dict(zip(map(_whole, texts), vectors, strict=True))
        usable = (_whole(text) for text in texts if content_words(text))
        drawn = Sample.of(usable, name=name, limit=limit or DEFAULT_TEXTS, seed=seed).texts
        if limit is None:
            totals = accumulate(len(text.encode()) for text in drawn)
            drawn = drawn[: max(2 * MIN_TEXTS, sum(total <= DEFAULT_BYTES for total in totals))]
        self.texts = np.array(drawn, object)
        is_known = np.array([part_of(text) == "train" for text in self.texts], bool)
        self.known, self.held_out = np.flatnonzero(is_known), np.flatnonzero(~is_known)
        if len(drawn) < MIN_TEXTS or min(len(self.known), len(self.held_out)) < MIN_PART:
            raise StealthError(
                f"Too little data: {len(drawn)} distinct texts with words, {len(self.held_out)} of "
                f"them held out. An audit needs {MIN_TEXTS} and {MIN_PART}. Add more texts."
            )

        self.name, self.index, self.seed = name, index, seed
        if not isinstance(model, Encoder):
            model = load_encoder(model, space=None if index is None else index.space)
        self.encoder, self.space = model, model.space
        if index is not None and index.space.fingerprint != self.space.fingerprint:
            raise StealthError('The index is of another embedding space. Use `model="full"`.')
        if vectors is not None and vectors.shape[1:] != (self.space.dim,):
            raise StealthError(f"The vectors are of another space. Give {self.space.dim} columns.")
        self._given = None if given is None else np.stack([given[text] for text in drawn])

    @cached_property
    def references(self) -> np.ndarray:
        """`g` of every text, `[texts, dim]`. A text that the model cannot read has zeros."""
        if self._given is None:
            return self.reference(list(self.texts))
        return np.nan_to_num(self._given).astype(np.float32)

    @cached_property
    def embeddings(self) -> np.ndarray:
        """`f` of every text: what `stealth embed` would write. For `full`, `f` is `g`."""
        if self.encoder.config.preset == "full":
            return self.references
        everything = range(len(self.texts))
        variants = self.encoder.config.variants
        return embed(self.encoder, self.sealed(everything, DEFAULT_SCHEME, variants))

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon.from_tokenizer(self.space.reference.tokenizer_file)

    @cached_property
    def model_words(self) -> ModelWords:
        return ModelWords(self.space)

    def reference(self, texts: Sequence[str]) -> np.ndarray:
        return np.nan_to_num(self.space.embed(texts, device=str(self.encoder.runtime.device)))

    def rng(self, purpose: str) -> np.random.Generator:
        """One stream a purpose, so that an attack gives the same result alone as among others."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def sealed(self, places: Iterable[int], scheme: str, variants: int = 1) -> list[Unlocked]:
        """Those texts, each under keys of its own that no training run has seen."""
        seed = f"audit {self.seed}"
        return [
            seal_chosen(
                self.texts[n].encode(), scheme, seed=seed, step=0, sample=n, variants=variants
            )
            for n in places
        ]

    def embed_unchecked(self, variants: Sequence[Keyed]) -> np.ndarray:
        """What the model makes of any keystream, once nothing refuses it: `[variants, dim]`.

        Bytes that are not UTF-8 are read as spaces.
        """
        vectors = np.zeros((len(variants), self.space.dim), np.float32)
        pending: dict[int, Unlocked] = {}
        for row, keyed in enumerate(variants):
            octets = xor(keyed.ciphertext, keyed.keystream)
            text = _STRAY_BYTE.sub(" ", octets.decode(errors="surrogateescape"))
            if text in self._embedded:
                vectors[row] = self._embedded[text]
            else:
                keystream = bytearray(xor(keyed.ciphertext, text.encode()))
                readable = Keyed(keyed.ciphertext, keystream, keyed.wire, keyed.key)
                pending[row] = Unlocked("", False, (readable,))
        vectors[list(pending)] = embed(self.encoder, list(pending.values()))
        return vectors

    @cached_property
    def _embedded(self) -> dict[str, np.ndarray]:
        """A lexicon preset's output depends only on what the keystream leaves, so it is reused."""
        if self.encoder.config.reader != "lexicon":
            return {}
        return dict(zip(self.texts, self.embeddings, strict=True))


def embed(encoder: Encoder, messages: Sequence[Unlocked]) -> np.ndarray:
    return np.nan_to_num(encoder.embed(messages, "table").vectors)


def _whole(text: str) -> str:
    """Half of a surrogate pair cannot be encrypted."""
    return text.encode(errors="replace").decode()
