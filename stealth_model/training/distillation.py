"""A run without labels: the encoder learns to give the reference's own embeddings."""

import copy
from dataclasses import replace
from typing import Any

from torch import Tensor

from stealth_model.encoder import save_encoder
from stealth_model.training import validation
from stealth_model.training.card import Stop, TrainingReport, model_card
from stealth_model.training.loop import Run
from stealth_model.training.splits import split


class Distillation(Run):
    def __init__(self, texts: list[str], *setting: Any) -> None:
        super().__init__(*setting)
        config, space = self.config, self.encoder.space
        splits = split(texts, space, max_bytes=config.max_bytes, held_out=config.validation_size)
        self.texts = vars(splits)

    def validate(self, record: bool = True) -> bool:
        """Whether these are the best weights so far, by A.1's measure: the mean cosine."""
        state = self.state
        vectors = self.embed("validation", self.batches.variants)
        values = validation.scores(vectors, self.targets["validation"].sentences)
        improved = values["cosine"] > state.best_cosine
        if record:
            self.record("validation", values)
            self.notify(
                f"step {state.step:,}: validation cosine {values['cosine']:.4f}, "
                f"R@1 {values['recall_at_1']:.3f}"
            )
            improved = self.ranks.any(improved)  # ranks must agree on when to stop
        state.stale_checks = 0 if improved else state.stale_checks + 1
        if improved:
            state.best_cosine, state.best_step = values["cosine"], state.step
            self.best = copy.deepcopy(self.encoder.state_dict())
        return improved

    def export(self) -> None:
        encoder = self.encoder
        match, related = validation.calibrate(
            self.embed("validation", self.batches.variants),
            self.targets["validation"].sentences,
            self.targets["train"].sentences,
            encoder.space.levels,
        )
        encoder.config = replace(encoder.config, match_threshold=match, related_threshold=related)
        save_encoder(encoder, self.out)

    def learnt(self) -> dict[str, Tensor]:
        return {name: weight.half() for name, weight in self.best.items()}

    def take_up(self, learnt: dict[str, Tensor]) -> None:
        self.encoder.load_state_dict(learnt)
        self.best = copy.deepcopy(self.encoder.state_dict())

    def finish(self, stopped: Stop) -> TrainingReport:
        if stopped == "time budget":
            self.validate(record=False)  # after the last save, so a resumed run never sees it
        self.encoder.load_state_dict(self.best)
        self.export()
        test = self.embed("test", self.encoder.config.variants)
        scores = validation.scores(test, self.targets["test"].sentences)
        return self.report(stopped, self.encoder, scores, model_card)
