"""A run with labels: the reference itself is tuned, and becomes an embedding space of its own."""

from collections import defaultdict
from dataclasses import replace
from itertools import compress
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from stealth_model.data import BUILTIN_CORPORA, Record
from stealth_model.data.builtin import builtin
from stealth_model.data.labels import agree, alternatives, column_of, filled, label_of
from stealth_model.encoder import Space, load_encoder, save_encoder
from stealth_model.encoder.network.readers import LexiconReader
from stealth_model.encoder.spaces import off_topic
from stealth_model.encoder.spaces.tuning import LABELS, Tuning, pack, scaled
from stealth_model.retrieval import Index
from stealth_model.retrieval.confidence import Judged, judge, labels_held
from stealth_model.training.card import Stop, TrainingReport, tuned_model_card
from stealth_model.training.label_loss import LabelLoss
from stealth_model.training.loop import Run
from stealth_model.training.run_state import predates
from stealth_model.training.splits import LabelledText, split_examples

# Multiples of the learning rate. Each piece and each label is in only a few batches.
_PIECE_RATE, _LABEL_RATE = 4.0, 12.0
_COMPARED_FOR_LABEL = 10
OFF_TOPIC = "(off topic)"


class LabelTuning(Run):
    """The last weights are kept, so the held-out texts choose nothing and can score the model."""

    def __init__(self, records: list[Record], corpus: list[Record], *setting: Any) -> None:
        super().__init__(*setting)
        config, records = self.config, filled(records)
        self.start = Space.of_model(config.start_from or "full") or self.encoder.space
        self.corpus = corpus
        training, self.held_out = split_examples(
            self._examples(records),
            self.encoder.space,
            max_bytes=config.max_bytes,
            held_out=config.validation_size,
            seen=[row.text for row in self.corpus],
        )
        if config.corpus:
            own = None if config.corpus in BUILTIN_CORPORA else config.label_column
            self.column = column_of(self.corpus[0], own, str(config.corpus))
        else:
            self.column = column_of(records[0], config.label_column, "The data")
            self.corpus = [Record("", e.text, {self.column: e.label}) for e in training]
            if config.off_topic and not predates(self.out, "off_topic"):
                training += self._off_topic(training)
        self.texts = {"train": [e.text for e in training], "test": [e.text for e in self.held_out]}
        self.labels = [example.label for example in training]
        table = cast(LexiconReader, self.encoder.backbone.reader).table
        table.weight = self.pieces = nn.Parameter(table.weight.clone())
        self.encoder.projection.requires_grad_(False)

    def objective(self, loss: nn.Module) -> tuple[nn.Module, dict[Tensor, float]]:
        config, targets = self.config, self.targets["train"].sentences
        self.loss = LabelLoss(
            loss, config.loss, self.labels, targets, config.category_length, self.start.tuning
        )
        return self.loss, {self.pieces: _PIECE_RATE, self.loss.vectors: _LABEL_RATE}

    def share_done(self) -> float:
        """`minutes` is the run's length, so the learning rate falls in time to end with it."""
        minutes, seconds = self.config.minutes, torch.tensor(self.state.seconds)
        by_time = float(self.ranks.mean(seconds)) / (60 * minutes) if minutes else 0.0
        return max(super().share_done(), by_time)

    def validate(self) -> bool:
        """Asks the labels' vectors, since searching would mean embedding the corpus again."""
        vectors = torch.tensor(self.embed("test", 1), device=self.runtime.device)
        names, chosen = self.loss.names, self.loss.logits(vectors).argmax(1).tolist()
        right = [
            agree(example.label, names[number], self.config.category_length)
            for example, number in zip(self.held_out, chosen, strict=True)
        ]
        self.record("validation", {"accuracy": sum(right) / len(right)})
        return False

    def learnt(self) -> dict[str, Tensor]:
        return {"packed": torch.frombuffer(bytearray(self.packed), dtype=torch.uint8)}

    @torch.no_grad()
    def take_up(self, learnt: dict[str, Tensor]) -> None:
        self.packed = learnt["packed"].numpy().tobytes()
        tuning, reference = self._tuning(self.packed), self.encoder.space.reference.weights
        for name, weight in self._weights().items():
            weight.copy_(reference[name] + cast(Tensor, tuning.tensor(name)))
        self.loss.vectors.copy_(tuning.label_pull().vectors)

    def finish(self, stopped: Stop) -> TrainingReport:
        config, base = self.config, self.encoder.space
        self.state.best_step = self.state.step
        self.notify("Searching for the held-out texts with the model before and after training")
        before = self._judge(self._index(self.start))
        if not self.state.ended:
            self.packed = pack(self._changes())
        tuning = self._tuning(scaled(self.packed, config.keep))
        index = self._index(base.tuned(tuning))
        after = self._judge(index)
        corpora = builtin(str(config.corpus)).alike if config.corpus in BUILTIN_CORPORA else ()
        level = -1 if corpora else cast(float, index.settings.related)
        calibration = after.calibration(level, index.survey().unrelated)
        tuning = replace(tuning, calibration=replace(calibration, corpora=corpora))
        encoder = load_encoder(space=base.tuned(tuning), device="cpu")
        save_encoder(encoder, self.out)
        scores = {"accuracy_before": before.accuracy, "accuracy": after.accuracy}
        self.notify(
            f"Accuracy on {after.answerable.sum():,} held-out texts: "
            f"{before.accuracy:.3f} before, {after.accuracy:.3f} after"
        )
        return self.report(stopped, encoder, scores, tuned_model_card)

    def _examples(self, records: list[Record]) -> list[LabelledText]:
        config, examples, unlabelled = self.config, [], 0
        for row in records:
            labels = sorted(alternatives(label_of(row, config.label_column, "The data")))
            group = config.split_by and label_of(row, config.split_by, "The data")
            examples += [LabelledText(row.text, label, group or row.text) for label in labels]
            unlabelled += not labels
        if unlabelled:
            self.notify(f"Left out {unlabelled:,} rows that have no label.")
        return examples

    def _off_topic(self, training: list[LabelledText]) -> list[LabelledText]:
        """The texts that come with STEALTH, less those on a subject that `training` covers."""
        by_label, space = defaultdict(list), self.encoder.space
        for example in training:
            by_label[example.label].append(example.text)
        texts = [text for some in by_label.values() for text in some[:_COMPARED_FOR_LABEL]]
        strays, own = space.off_topic_vectors, space.embed(texts, device="cpu", dtype="float32")
        scores, unrelated = off_topic.best_scores(strays, own), float(np.nanmedian(strays @ own.T))
        is_foreign = off_topic.foreign(scores, unrelated, space.levels.related) & (scores >= -1)
        self.notify(f"Adding {is_foreign.sum()} off-topic texts, such as greetings.")
        return [
            LabelledText(text, OFF_TOPIC, text) for text in compress(off_topic.TEXTS, is_foreign)
        ]

    def _tuning(self, packed: bytes) -> Tuning:
        config, length = self.config, self.config.category_length
        held = labels_held(self.corpus, self.column, length)
        return Tuning(
            self.out.resolve().name,
            self.encoder.space.fingerprint,
            packed,
            config.loss.temperature,
            config.pull,
            labels=self.loss.names,
            column=self.column,
            off_topic=tuple(name for name in self.loss.names if name[:length] not in held),
        )

    def _index(self, space: Space) -> Index:
        return Index.build(
            self.corpus,
            group_by=self.column,
            show_texts=True,
            space=space,
            device=str(self.runtime.device),
            progress=self.progress,
        )

    def _judge(self, index: Index) -> Judged:
        labels = [example.label for example in self.held_out]
        vectors = index.space.embed(self.texts["test"], device=str(self.runtime.device))
        return judge(index, vectors, labels, self.column, self.config.category_length)

    def _weights(self) -> dict[str, Tensor]:
        return self.encoder.backbone.transformer.state_dict() | {"pieces": self.pieces}

    def _changes(self) -> dict[str, Tensor]:
        reference, trained = self.encoder.space.reference.weights, self._weights()
        changes = {
            name: weight.detach().cpu() - reference[name] for name, weight in trained.items()
        }
        return changes | {LABELS: nn.functional.normalize(self.loss.vectors)}
