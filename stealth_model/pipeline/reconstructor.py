"""The main job: envelopes and a key in, graded corpus entries out (Eq. 1)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from stealth_model._io import StrPath, digest
from stealth_model.answers.records import Asked, Shape, unpack
from stealth_model.answers.results import SCORE_DIGITS, Result
from stealth_model.crypto import (
    MAX_TEXT_BYTES,
    AnyKey,
    BadEnvelope,
    Envelope,
    Key,
    encrypt_records,
    open_id,
)
from stealth_model.data import load_records
from stealth_model.data.builtin import builtin
from stealth_model.data.labels import column_of, filled, label_of
from stealth_model.encoder import Encoder, Lookup, Space, load_encoder
from stealth_model.encoder.network.runtime import fastest_dtype
from stealth_model.encoder.spaces.calibration import Calibration, check_enough
from stealth_model.errors import StealthError, UsageError
from stealth_model.findings.coder import ENTRIES, Coder
from stealth_model.findings.finder import Finder
from stealth_model.findings.slots import slots_for
from stealth_model.pipeline.answering import Answerer
from stealth_model.pipeline.embedding import (
    Envelopes,
    Stopwatch,
    batches,
    embed_envelopes,
    unlocked,
)
from stealth_model.pipeline.reading import Reading, read_messages
from stealth_model.pipeline.verdicts import Judge
from stealth_model.progress import Progress
from stealth_model.retrieval import Index, open_index
from stealth_model.retrieval.builtin import with_terms
from stealth_model.retrieval.confidence import calibration_for, judge, model_digest
from stealth_model.retrieval.cross_encoder import DEFAULT_CROSS_ENCODER
from stealth_model.retrieval.hidden import HiddenSearch
from stealth_model.retrieval.ranking import OpenSearch
from stealth_model.retrieval.reranking import SHORTLIST, Rerank, Reranker
from stealth_model.retrieval.resolve import default_model, is_builtin

DEFAULT_TOP_K = 5
_TYPICAL_ROW_BYTES = 512

_NOT_ENGLISH = (
    "The model cannot read this text's script or symbols. Codes need English words, so translate "
    "the note, or code it by hand."
)


class Reconstructor:
    """A model and an index, loaded once. It is cheap to make from ones that are already loaded."""

    def __init__(
        self,
        index: Index | StrPath,
        model: Encoder | StrPath | None = None,
        *,
        lookup: Lookup = "scan",
        rerank: Rerank = "none",
        cross_encoder: str = DEFAULT_CROSS_ENCODER,
        device: str = "auto",
        dtype: str = "auto",
        max_bytes: int = MAX_TEXT_BYTES,
        related_threshold: float | None = None,
        terms: StrPath | None = None,
        code_set: StrPath | None = None,
        reference: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`index` may be a folder or a built-in corpus, and `model` a name, folder or hub id.

        The default model is `clinical` for a built-in corpus, and the index's own for any other.
        `terms` is a file of text and code to add to a built-in corpus, and `code_set` holds
        another release of that corpus than the installed one. `related_threshold` replaces the
        index's own least score of an answer. The default `dtype` is the device's fastest.
        """
        _check_cosine("related_threshold", related_threshold)
        if lookup not in ("scan", "table"):
            raise UsageError(f"Unknown lookup {lookup!r}. Choose scan or table.")
        model, space = model or default_model(index), None
        if is_builtin(index):
            space = model.space if isinstance(model, Encoder) else Space.of_model(model)
        self.index = open_index(
            index,
            reference=reference,
            device=device,
            progress=progress,
            space=space,
            code_set=code_set,
        )
        if terms is not None:
            self.index = with_terms(self.index, terms, code_set=code_set, device=device)
        if not isinstance(model, Encoder):
            dtype = fastest_dtype(device) if dtype == "auto" else dtype
            model = load_encoder(str(model), space=self.index.space, device=device, dtype=dtype)
        if model.space.fingerprint != self.index.space.fingerprint:
            raise StealthError(
                "The index was made for another embedding space than the model's. "
                "Rebuild it with the model's reference, or use `model=full`."
            )
        if rerank != "none" and model.config.reader != "lexicon":
            raise UsageError("Reranking needs word pieces. Use `model=full` or fast.")
        if rerank != "none" and self.index.settings.labelled:
            raise UsageError(
                "Reranking reads the rows' texts, and this index keeps only their labels. "
                "Leave out `rerank`, or build it with `show_texts=True`."
            )
        self.encoder, self._related_threshold = model, related_threshold
        has_pieces = model.config.reader == "lexicon"
        self._legible = has_pieces and not self.index.settings.labelled
        self._refusal = model.space.legibility.refusal if has_pieces else ""
        self._finder, self._coder = Finder.of(model), None
        if self._finder and self.index.settings.builtin:
            self._coder = Coder(self.index, self._finder, code_set, lookup)
            self._refusal = _NOT_ENGLISH  # since a multilingual reference would give no codes
        elif code_set is not None and not self.index.settings.builtin:
            raise UsageError("Only a built-in corpus has a `code_set`. Leave it out.")
        self.rerank = rerank
        self.cross_encoder = cross_encoder if rerank == "cross-encoder" else None
        self._reranker = None
        if rerank != "none":
            self._reranker = Reranker(self.index, rerank, model.runtime, cross_encoder)
        self.lookup = lookup
        self.max_bytes = max_bytes
        self._stopwatch = Stopwatch()

    @property
    def seconds(self) -> dict[str, float]:
        """The time that each stage has taken in the latest call of `reconstruct`."""
        return dict(self._stopwatch.seconds)

    @property
    def calibration(self) -> Calibration | None:
        """What gives results their confidence. Without one, they have none."""
        return calibration_for(self.index, self.encoder)

    @property
    def related_threshold(self) -> float:
        """The least score of an answer: the one asked for, or the index's, or the model's."""
        if self._related_threshold is not None:
            return self._related_threshold
        return self._level(self.index.settings.related)

    @property
    def has_findings(self) -> bool:
        """Whether the model can find the separate findings of a note."""
        return self._finder is not None

    @property
    def code_set(self) -> str | None:
        """The release that results' `codes` belong to. Without one, they have none."""
        return self._coder.code_set.release if self._coder else None

    @property
    def exposure(self) -> str | None:
        """What a host that watches addresses can learn, or None if the whole way is hidden."""
        if self.lookup == "table":
            return "The table lookup hides neither the text nor the answer from the host."
        if self._reranker:
            cause = "reranking reads the text and the nearest rows openly; leave out `rerank`"
        elif self.index.kind != "flat":
            cause = "the index is approximate; build it with `kind=flat`"
        else:
            return None
        return f"The search is not hidden from the host: {cause}."

    @property
    def backend(self) -> str:
        """What does the search."""
        place = "CPU" if self.encoder.runtime.device.type == "cpu" else "GPU"
        return self.index.backend if self.exposure else f"hidden exact search on the {place}"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all the model's weights, and of the precision in which they run."""
        own = self.encoder.weights_digest()
        more = [part.fingerprint for part in (self._finder, self._coder) if part]
        return digest([own, *more]) if more else own

    def calibrate(
        self,
        data: StrPath,
        *,
        column: str | None = None,
        label_column: str | None = None,
        index_label: str | None = None,
        category_length: int | None = None,
    ) -> float:
        """Fit the level and the confidence to labelled messages, and return their accuracy.

        They become part of `self.index`, and are kept if that is saved.
        """
        index, key, name = self.index.copy(), Key.generate(), Path(data).name
        rows = filled(load_records(data, column=column))
        rows = [row for row in rows if label_of(row, label_column, name)]
        if not rows:
            raise StealthError(f"{name} has no labels. Name their column with `label_column`.")
        answers = column_of(next(iter(index)), index_label or index.settings.group_by, "The index")
        if not answers:
            raise StealthError("The index has no labels. Name their column with `index_label`.")
        envelopes = encrypt_records((replace(row, id="1") for row in rows), key, pad=False)
        embedded = embed_envelopes(envelopes, key, self.encoder, lookup=self.lookup)
        read = [(e.vector, row) for e, row in zip(embedded, rows, strict=True) if not e.error]
        vectors = np.array([vector for vector, _ in read]).reshape(-1, index.space.dim)
        labels = [label_of(row, label_column, name) for _, row in read]
        corpus = index.settings.builtin
        length = category_length or (builtin(corpus).category_length if corpus else None)
        judged = judge(index, vectors, labels, answers, length)
        check_enough(judged.right)
        survey = index.survey()
        related = None if corpus else survey.level(judged.scores[judged.right, 0])
        fitted = judged.calibration(self._level(related), survey.unrelated)
        calibration = replace(fitted, model=model_digest(self.encoder))
        index.settings = replace(
            index.settings, calibration=calibration, related=related, changed=0
        )
        self.index = index
        return judged.accuracy

    def reconstruct(
        self,
        envelopes: Envelopes,
        key: AnyKey,
        *,
        top_k: int = DEFAULT_TOP_K,
        threshold: float | None = None,
        min_confidence: float | None = None,
        findings: bool = False,
        evidence: bool = False,
    ) -> Iterator[Result]:
        """One result for each envelope, in order. `threshold` replaces the model's match level.

        An answer with less than `min_confidence`, or else one half, is held back for review.
        With `findings`, each result also lists what its note mentions. With `evidence`, findings
        and codes say where they stand in it.
        """
        check_settings(top_k, threshold, min_confidence)
        if min_confidence is not None and self.calibration is None:
            raise UsageError(
                "This index and model give no confidence. "
                "Calibrate them on labelled messages, or leave out `min_confidence`."
            )
        asked = Asked.of(findings=findings, evidence=evidence, codes=self._coder is not None)
        if asked == Asked.EVIDENCE:
            raise UsageError("This index gives no codes, so `evidence` needs `findings`.")
        answerer = self._answerer(top_k, threshold, asked)
        coded = self._coder.coded if self._coder else None
        return (
            unpack(record, open_id(envelope, key), coded).held_back(min_confidence)
            for envelope, record in self._records(envelopes, repeat(key), answerer)
        )

    def records(
        self,
        envelopes: Sequence[Envelope | BadEnvelope],
        keys: Sequence[AnyKey],
        *,
        top_k: int = DEFAULT_TOP_K,
        findings: bool = False,
        evidence: bool = False,
        codes: bool = False,
    ) -> list[bytes]:
        """The hidden path up to its last step: a record for each envelope, under its own key.

        `answers.records.unpack` turns a record into a `Result`.
        """
        check_settings(top_k, None, None)
        if self.exposure:
            raise UsageError(f"Only the hidden path makes records. {self.exposure}")
        asked = Asked.of(findings=findings, evidence=evidence, codes=codes)
        made = self._records(envelopes, iter(keys), self._answerer(top_k, None, asked))
        return [record for _, record in made]

    def _records(
        self, envelopes: Envelopes, keys: Iterator[AnyKey], answerer: Answerer
    ) -> Iterator[tuple[Envelope | BadEnvelope, bytes]]:
        search, depth = answerer.search, min(answerer.depth, len(self.index))
        width = search.width if isinstance(search, HiddenSearch) else 0
        for batch in batches(envelopes, depth * max(1, -(-width // _TYPICAL_ROW_BYTES))):
            readings, errors = self._read(batch, list(islice(keys, len(batch))), answerer.stopwatch)
            made = {
                place: record
                for places, reading in readings
                for place, record in zip(places, answerer.records(reading), strict=True)
            }
            for place, cause in errors.items():
                slots = slots_for(min(_size(batch[place]), self.max_bytes))
                made[place] = Shape.fixed(width, answerer.depth, slots, answerer.asked).failure(
                    cause
                )
            yield from ((envelope, made[place]) for place, envelope in enumerate(batch))

    def _read(
        self, batch: list[Envelope | BadEnvelope], keys: list[AnyKey], stopwatch: Stopwatch
    ) -> tuple[list[tuple[list[int], Reading]], dict[int, str]]:
        """The readings with their places in `batch`, and the errors that are no secret."""
        readings = []
        with (
            unlocked(batch, keys, self.max_bytes, stopwatch) as (messages, errors),
            stopwatch.stage("encode"),
        ):
            rest, own = iter(messages), list(messages.values())
            for reading in read_messages(own, self.encoder, self._finder, self._coder, self.lookup):
                places = list(islice(rest, len(reading.vectors)))
                readings.append((places, reading))
                errors |= {places[row]: cause for row, cause in reading.errors.items()}
        return readings, errors

    def _level(self, own: float | None) -> float:
        """An index's `own` level is the reference's, and moves by as much as this model's does.

        A model that reads bytes, or that trusts no score, is too rough for a lower level.
        """
        config = self.encoder.config
        if own is None or config.reader != "lexicon" or config.related_threshold >= 1:
            return config.related_threshold
        return round(own + config.related_threshold - self.index.space.levels.related, SCORE_DIGITS)

    def _answerer(self, top_k: int, threshold: float | None, asked: Asked) -> Answerer:
        if asked & (Asked.FINDINGS | Asked.EVIDENCE) and not self.has_findings:
            raise UsageError(
                f"The model {self.encoder.name} cannot find the findings of a note. "
                "Use `model=clinical`, or leave out `findings` and `evidence`."
            )
        if Asked.CODES in asked and self._coder is None:
            raise UsageError("Only a built-in corpus with its own model gives `codes`.")
        config, depth = self.encoder.config, max(top_k, ENTRIES if self._coder else 1)
        search: HiddenSearch | OpenSearch
        if self.exposure:
            search = OpenSearch(self.index, self.calibration, self._legible)
            depth = min(max(depth, SHORTLIST if self._reranker else 2), max(2, len(self.index)))
        else:
            search = HiddenSearch.of(
                self.index, self.calibration, self._legible, self.encoder.runtime
            )
            depth = search.depth(depth)
        level = config.match_threshold if threshold is None else threshold
        settings = self.index.settings
        is_shipped = settings.builtin and not settings.calibration
        rates_no_match = bool(is_shipped) and self._related_threshold is None
        if threshold is None:  # a match is an answer too
            level = max(level, self._related_threshold or level)
        judge = Judge(self.index, self.calibration, level, self.related_threshold, rates_no_match)
        self._stopwatch = Stopwatch()
        return Answerer(
            search,
            self._reranker,
            judge,
            self._coder,
            top_k,
            depth,
            asked,
            config.match_threshold,
            self._refusal,
            self._stopwatch,
        )


def _size(envelope: Envelope | BadEnvelope) -> int:
    variants = envelope.variants if isinstance(envelope, Envelope) else ()
    return max((len(variant.ciphertext) for variant in variants), default=1)


def check_settings(top_k: int, threshold: float | None, min_confidence: float | None) -> None:
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise UsageError(f"`min_confidence` is {min_confidence}. Give a probability, from 0 to 1.")
    if top_k < 1:
        raise UsageError(f"`top_k` is {top_k}. Ask for at least 1 candidate.")
    _check_cosine("threshold", threshold)


def _check_cosine(name: str, value: float | None) -> None:
    if value is not None and not -1 <= value <= 1:
        raise UsageError(f"`{name}` is {value}. Give a cosine, from -1 to 1.")
