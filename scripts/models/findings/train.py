"""Train the findings head: python -m scripts.models.findings.train $DATA/train TERMS OUT

TERMS are those that `clinical` learnt from. Work is kept in OUT/work, so a killed run resumes.
"""

import math
import random
import sys
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from scripts.models.findings import real
from scripts.models.findings.composed import Prose, compose, grammar_of
from scripts.models.findings.examples import UNLABELLED, Example, labelled, laid_out, with_states
from scripts.models.findings.vocabulary import Terms
from stealth_model._io import atomic_write, digest
from stealth_model.encoder import Space
from stealth_model.encoder.lexicon import Lexicon
from stealth_model.encoder.network.config import CLINICAL
from stealth_model.findings.layout import NoteLayout
from stealth_model.findings.tagger import Kind, Tagger, TaggerConfig
from stealth_model.training.muon import muon

STEPS, PIECES_IN_BATCH = 9500, 1800
MIX = {
    "case reports": 0.11,
    "clinic notes": 0.2,
    "other text": 0.05,
    "composed": 0.17,
    "fresh": 0.47,
}
"""Each source's share of the pieces. Reading a note with the encoder costs more than learning from
it, so `fresh` notes are composed anew for each step, and each piece takes its average state."""
COMPOSED_NOTES = 16_000
LAST_STEPS, LAST_RATE, JOINED_NOTES = 700, 6e-4, 3000
LAST_MIX = {"joined": 0.15, "assessments": 0.7}
"""A short last stage adds notes that show where "with" parts two findings, which the Index's long
names teach the head to read across, and dwells on the clinic notes that have an assessment."""
LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 3e-3, 0.1, 0.02
# Notes from elsewhere have other words and headings, so the head must lean on no one input.
HIDDEN_INPUTS, HIDDEN_STATES, MISSED_HEADINGS = 0.08, 0.12, 0.06
DRAWN_AT_ONCE, SAVE_EVERY = 8, 250


class Course:
    """What the head is shown at each step. That depends on the step's number alone."""

    def __init__(self, train: Path, clinical_terms: Path, space: Space, work: Path) -> None:
        self.rng, terms = random.Random(0), Terms(train, clinical_terms)
        self.lexicon = Lexicon.from_tokenizer(space.reference.tokenizer_file)
        self.table = space.reference.weights["pieces"]
        prose = Prose(train, terms)
        grammar = grammar_of(terms, prose, self.rng)
        words = real.known_words(train, terms, grammar)
        self.fresh = compose(grammar, prose.words, self.rng)
        reports = list(real.case_reports(train, words))
        notes = {
            "case reports": [*reports, *real.reshuffled(reports * 2, self.rng)],
            "clinic notes": list(real.clinic_notes(train, words, grammar, self.rng)),
            "other text": list(real.other_text(train, words)),
            "composed": list(islice(self.fresh, COMPOSED_NOTES)),
        }
        joined = compose(grammar, prose.words, self.rng, "joined")
        notes["joined"] = list(islice(joined, JOINED_NOTES))
        self.fingerprint = digest([STEPS, MIX, LAST_STEPS, LAST_MIX, notes])[:16]
        self.sources, self.weights = {}, {}
        sums = F.layer_norm(self.table, self.table.shape[1:]) * 1e-3
        for name, own in notes.items():
            self.sources[name] = examples = with_states(labelled(own, self.lexicon), space, work)
            for example in examples if name in MIX else ():
                sums.index_add_(
                    0, example.labels[:, 0].long(), cast(Tensor, example.states).float()
                )
            print(f"{name}: {len(own):,} notes, {_seconds()}", flush=True)
        self.average_states = sums
        clinic = self.sources["clinic notes"]
        self.sources["assessments"] = [one for one in clinic if (one.labels[:, 3] == 1).any()]
        for name, examples in self.sources.items():
            pieces = sum(len(example.labels) for example in examples)
            self.weights[name] = (MIX | LAST_MIX)[name] * len(examples) / pieces
        self.weights["fresh"] = self.weights["composed"] * MIX["fresh"] / MIX["composed"]

    def examples(self, step: int) -> list[Example]:
        self.rng.seed(step)
        chosen: list[Example] = []
        weights = {name: w for name, w in self.weights.items() if name in MIX or step > STEPS}
        while sum(len(example.labels) for example in chosen) < PIECES_IN_BATCH:
            names = self.rng.choices([*weights], [*weights.values()], k=DRAWN_AT_ONCE)
            chosen += [self.rng.choice(self.sources[name]) for name in names if name != "fresh"]
            if fresh := list(islice(self.fresh, names.count("fresh"))):
                chosen += labelled(fresh, self.lexicon)
        return chosen

    def loss(self, tagger: Tagger, examples: Sequence[Example]) -> Tensor:
        ids, allowed, begins, addressed, headings = torch.cat([e.labels for e in examples]).long().T
        texts = [laid_out(example.text, self.rng) for example in examples]
        pieces = self.lexicon.read_public(texts, locate=True)
        assert pieces.extents and torch.equal(pieces.ids, ids)
        follows = torch.cat([torch.arange(count) > 0 for count in pieces.slots])
        layout = NoteLayout.of(pieces.extents, follows, max(pieces.slots))
        inputs = self.table[ids] * (torch.rand(len(ids), 1) > HIDDEN_INPUTS)
        states = torch.cat([self._states(example) for example in examples])
        runs = (headings != headings.roll(1)).cumsum(0)
        told = headings * (torch.rand(len(ids) + 1) > MISSED_HEADINGS)[runs]
        logits = tagger(inputs, states, layout, told)

        may_be = (allowed[:, None] >> torch.arange(len(Kind))) & 1 > 0
        chances = logits.kinds.log_softmax(1)
        kinds = -0.995 * chances.masked_fill(~may_be, -1e4).logsumexp(1) - 0.005 * chances.mean(1)
        flags = _flag_loss(logits.begins, begins) * 2 + _flag_loss(logits.addressed, addressed)
        return kinds.mean() + flags + F.cross_entropy(logits.headings, headings)

    def _states(self, example: Example) -> Tensor:
        if example.states is not None and self.rng.random() > HIDDEN_STATES:
            return example.states * (torch.rand(example.states.shape[1]) > HIDDEN_STATES).float()
        shown = torch.rand(len(example.labels), 1) > HIDDEN_INPUTS
        return self.average_states[example.labels[:, 0].long()] * shown


def train(course: Course, space: Space, checkpoint: Path) -> Tagger:
    torch.manual_seed(0)
    tagger = Tagger(TaggerConfig(space.fingerprint, course.table.shape[1]))
    square = [w for w in tagger.parameters() if w.ndim > 1 and min(w.shape) >= tagger.config.width]
    others = [w for w in tagger.parameters() if not any(w is matrix for matrix in square)]
    optimizers = [muon(square, LEARNING_RATE, WEIGHT_DECAY), torch.optim.AdamW(others, fused=True)]
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [tagger, *optimizers]
    done, total = 0, 0.0
    if checkpoint.exists():
        done, *states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    for step in range(done + 1, STEPS + LAST_STEPS + 1):
        torch.manual_seed(step)
        loss = course.loss(tagger, course.examples(step))
        tagger.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(tagger.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = _rate(step)
            optimizer.step()
        total += loss.item()
        if step % SAVE_EVERY == 0:
            with atomic_write(checkpoint) as file:
                torch.save([step, *(part.state_dict() for part in parts)], file)
            print(f"step {step:,}, loss {total / SAVE_EVERY:.4f}, {_seconds()}", flush=True)
            total = 0.0
    return tagger


def _rate(step: int) -> float:
    peak, share = LEARNING_RATE, step / STEPS
    if step > STEPS:
        peak, share = LAST_RATE, (step - STEPS) / LAST_STEPS
    return peak * min(share / WARM_UP, math.cos(share * math.pi / 2) ** 2)


def _flag_loss(logits: Tensor, truths: Tensor) -> Tensor:
    known = (truths != UNLABELLED).float()
    return F.binary_cross_entropy_with_logits(logits, truths * known, known)


def _seconds() -> str:
    return f"{time.process_time():.0f} s"


def main(data: Path, clinical_terms: Path, out: Path) -> None:
    torch.set_flush_denormal(True)
    space = cast(Space, Space.of_model(CLINICAL))
    course = Course(data, clinical_terms, space, out / "work")
    train(course, space, out / "work" / f"{course.fingerprint}.pt").save(out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
