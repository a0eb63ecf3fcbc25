"""How close an answer is to the true text: BLEU, ROUGE, METEOR and BERTScore, each from 0 to 1."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from stealth_model._io import read_json
from stealth_model.encoder import DEFAULT_REFERENCE, resolve_runtime
from stealth_model.encoder.spaces.hub import model_folder
from stealth_model.errors import UsageError

Pair = tuple[str, str]

METRICS = {
    "bleu": ("bleu_1", "bleu_2", "bleu_3", "bleu_4"),
    "rouge": ("rouge_1", "rouge_2", "rouge_l"),
    "meteor": ("meteor",),
    "bertscore": ("bertscore_precision", "bertscore_recall", "bertscore_f1"),
}

# Thai to Myanmar, Khmer, kana and Han have no spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# `\w` leaves out the vowel marks of Arabic and the Indic scripts, and combining accents.
_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[{_MARKS}])+|\S")


def words(text: str) -> list[str]:
    """Lower-case words and punctuation marks, in any script. rouge-score's own are ASCII only."""
    return _WORD.findall(text.lower())


class TextScorer:
    """Scores (truth, answer) pairs, each distinct pair once."""

    def __init__(
        self,
        metrics: Collection[str] = tuple(METRICS),
        *,
        bertscore_model: str | None = None,
        device: str = "auto",
    ) -> None:
        if unknown := sorted(set(metrics) - METRICS.keys()):
            raise UsageError(f"No metric {unknown[0]!r}. Choose from {', '.join(METRICS)}.")
        self.metrics = [name for name in METRICS if name in metrics]
        self.columns = [column for name in self.metrics for column in METRICS[name]]
        self.bertscore_model, self.device = bertscore_model or DEFAULT_REFERENCE, device
        self._known: dict[Pair, list[float]] = {}

    @property
    def settings(self) -> dict[str, Any]:
        model = Path(self.bertscore_model).name if "bertscore" in self.metrics else None
        return {"metrics": self.metrics, "bertscore_model": model, "unavailable": self.unavailable}

    @property
    def unavailable(self) -> dict[str, str]:
        """The metrics that will be NaN, each with its cause and fix."""
        if "meteor" not in self.metrics or self._wordnet is not None:
            return {}
        from stealth_model.evaluation.metrics.wordnet import WORDNET_FIX

        return {"meteor": f"METEOR is unavailable without WordNet. {WORDNET_FIX}"}

    def score(self, truths: Sequence[str], answers: Sequence[str]) -> pd.DataFrame:
        """A row for each pair. If either text is blank, every score is 0.

        BERTScore reads each text once a call, so give it many pairs at a time.
        """
        pairs = list(zip(truths, answers, strict=True))
        new = [p for p in dict.fromkeys(pairs) if p not in self._known and all(map(str.strip, p))]
        found = [getattr(self, f"_{name}")(new) for name in self.metrics] if new else []
        for place, pair in enumerate(new):
            self._known[pair] = [value for scores in found for value in scores[place]]
        zeros = [0.0] * len(self.columns)
        table = pd.DataFrame([self._known.get(p, zeros) for p in pairs], columns=self.columns)
        return table.assign(**dict.fromkeys(self.unavailable, math.nan))

    def _bleu(self, pairs: list[Pair]) -> list[list[float]]:
        """Sentence BLEU, unsmoothed. A text of fewer than n words is scored on those it has."""
        from sacrebleu.metrics import BLEU

        counter = BLEU(tokenize="none", smooth_method="none", effective_order=True)
        scores = []
        for truth, answer in pairs:
            found = counter.sentence_score(" ".join(words(answer)), [" ".join(words(truth))])
            counts = (found.counts, found.totals, found.sys_len, found.ref_len)
            by_order = (
                BLEU.compute_bleu(*counts, effective_order=True, max_ngram_order=order)
                for order in range(1, 5)
            )
            scores.append([min(1.0, bleu.score / 100) for bleu in by_order])
        return scores

    def _rouge(self, pairs: list[Pair]) -> list[list[float]]:
        from rouge_score.rouge_scorer import RougeScorer

        scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], tokenizer=_Tokenizer())
        return [[found.fmeasure for found in scorer.score(*pair).values()] for pair in pairs]

    def _meteor(self, pairs: list[Pair]) -> list[list[float]]:
        from nltk.translate.meteor_score import single_meteor_score

        if self._wordnet is None:
            return [[math.nan]] * len(pairs)
        helpers = {"stemmer": _Stemmer(), "wordnet": self._wordnet}
        return [[single_meteor_score(*map(words, pair), **helpers)] for pair in pairs]

    def _bertscore(self, pairs: list[Pair]) -> list[list[float]]:
        truths, answers = map(list, zip(*pairs, strict=True))
        columns = [values.tolist() for values in self._bert.score(answers, truths, batch_size=32)]
        return [list(row) for row in zip(*columns, strict=True)]

    @cached_property
    def _wordnet(self) -> Any:
        from stealth_model.evaluation.metrics.wordnet import load_wordnet

        return load_wordnet()

    @cached_property
    def _bert(self) -> Any:
        """Uses the layer that bert-score recommends for the model, or else the last."""
        from bert_score import BERTScorer
        from bert_score.utils import model2layers
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        folder = model_folder(self.bertscore_model)
        config = read_json(folder / "config.json")
        layers = model2layers.get(self.bertscore_model.rpartition("/")[2])
        scorer = BERTScorer(
            str(folder),
            layers or config.get("num_hidden_layers") or config.get("n_layers"),
            device=str(resolve_runtime(self.device).device),
        )
        tokenizer = scorer._tokenizer  # with no limit of its own, it overflows bert-score's call
        window = config.get("max_position_embeddings", 512)
        tokenizer.model_max_length = min(tokenizer.model_max_length, window)
        return scorer


class _Tokenizer:
    tokenize = staticmethod(words)


class _Stemmer:
    def __init__(self) -> None:
        from nltk.stem import PorterStemmer

        self.stem: Callable[[str], str] = lru_cache(maxsize=None)(PorterStemmer().stem)
