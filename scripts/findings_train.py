"""Train the findings head on marked notes: python scripts/findings_train.py NOTES OUT [EPOCHS]

`clinical` reads each note once, and its states are kept in OUT/work. A killed run resumes.
"""

import math
import sys
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from findings_grammar import MARKS, unmarked
from safetensors.torch import load_file, save
from tokenizers import Tokenizer
from torch import Tensor

from stealth_model._io import atomic_write, digest, write_bytes
from stealth_model.encoder import Space
from stealth_model.encoder.config import CLINICAL
from stealth_model.encoder.runtime import Runtime, has_quick_bfloat16
from stealth_model.findings.tagger import REACH, Kind, Tagger, TaggerConfig

EPOCHS = 5
NOTES_IN_SHARD = 2000
PIECES_IN_BATCH = 1024
LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 3e-3, 0.05, 0.03
# Real notes have words that these lack, so the head must not lean on any one of its two inputs.
HIDDEN_INPUTS, HIDDEN_STATES = 0.06, 0.15
SAVE_EVERY = 1000
UNLABELLED = -100
KINDS = dict(zip(MARKS, [*list(Kind)[1:], UNLABELLED], strict=True))
CPU = torch.device("cpu")
QUICK = has_quick_bfloat16(CPU)

Batch = dict[str, Tensor]
"""`ids`, `states`, `kinds`, `begins` and `follows`, with a row for each piece."""


def labelled(notes: Sequence[str], space: Space) -> Batch:
    texts, spans = zip(*map(unmarked, notes), strict=True)
    tokenizer = Tokenizer.from_file(str(space.reference.tokenizer_file))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    rows = []
    for text, own in zip(texts, spans, strict=True):
        encoding, last = tokenizer.encode(text, add_special_tokens=False), None
        for place, (start, _) in enumerate(encoding.offsets):
            span = next((span for span in own if span.start <= start < span.end), None)
            kind = KINDS[span.mark] if span else Kind.NOTHING
            rows.append((encoding.ids[place], kind, span != last, place > 0))
            last = span
    ids, kinds, begins, follows = torch.tensor(rows).T.contiguous()
    runtime = Runtime(CPU, torch.bfloat16 if QUICK else torch.float32)
    read = list(space.read(texts, runtime, keep_states=True))
    assert torch.equal(ids, torch.cat([tokens.pieces.ids for tokens, _ in read]))
    states = torch.cat([cast(Tensor, pooled.states).half() for _, pooled in read])
    return {
        "ids": ids.clone(),
        "states": states,
        "kinds": kinds.clone(),
        "begins": begins.float(),
        "follows": follows.bool(),
    }


def batches_of(notes: Sequence[str], space: Space, work: Path) -> list[Batch]:
    """Runs of whole notes, of at most `PIECES_IN_BATCH` pieces."""
    batches = []
    for first in range(0, len(notes), NOTES_IN_SHARD):
        some = notes[first : first + NOTES_IN_SHARD]
        file = work / f"{digest([space.fingerprint, *some])[:16]}.safetensors"
        if not file.exists():
            write_bytes(file, save(labelled(some, space)))
            print(f"read {first + len(some):,} notes, {time.process_time():.0f} s", flush=True)
        shard, cuts = load_file(file), [0]
        starts = [*(~shard["follows"]).nonzero()[:, 0].tolist(), len(shard["ids"])]
        for start, end in pairwise(starts):
            if end - cuts[-1] > PIECES_IN_BATCH:
                cuts.append(start)
        for start, end in pairwise([*cuts, starts[-1]]):
            batches.append({name: values[start:end] for name, values in shard.items()})
    return batches


def loss_of(tagger: Tagger, batch: Batch, table: Tensor) -> Tensor:
    size = len(batch["ids"])
    # One size for all batches lets oneDNN reuse its kernels.
    ids, follows, begins = (
        F.pad(batch[name], (0, PIECES_IN_BATCH - size)) for name in ("ids", "follows", "begins")
    )
    kinds = F.pad(batch["kinds"], (0, PIECES_IN_BATCH - size), value=UNLABELLED)
    states = F.pad(batch["states"], (0, 0, 0, PIECES_IN_BATCH - size)).to(table.dtype)
    notes = (~follows).cumsum(0) - 1
    states *= (torch.rand(len(ids)) > HIDDEN_STATES)[notes, None]
    inputs = table[ids] * (torch.rand(len(ids), 1) > HIDDEN_INPUTS)
    with torch.autocast("cpu", enabled=QUICK):
        logits, starts = tagger(inputs, states, follows, REACH)
    inside = (kinds > Kind.NOTHING).float()
    boundaries = F.binary_cross_entropy_with_logits(starts, begins, inside)
    return F.cross_entropy(logits, kinds, label_smoothing=0.01) + 2 * boundaries


def train(batches: list[Batch], space: Space, epochs: int, checkpoint: Path) -> Tagger:
    torch.manual_seed(0)
    table = space.reference.weights["pieces"].to(torch.bfloat16 if QUICK else torch.float32)
    tagger = Tagger(TaggerConfig(space.fingerprint, table.shape[1]))
    matrices = [weight for weight in tagger.parameters() if weight.ndim > 1]
    others = [weight for weight in tagger.parameters() if weight.ndim == 1]
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
    order = torch.cat([torch.randperm(len(batches)) for _ in range(epochs)]).tolist()
    done, losses = 0, []
    if checkpoint.exists():
        done, weights, moments = torch.load(checkpoint)
        tagger.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    for step in range(done, len(order)):
        torch.manual_seed(step)
        share = (step + 1) / len(order)
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * min(share / WARM_UP, math.cos(share * math.pi / 2) ** 2)
        loss = loss_of(tagger, batches[order[step]], table)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(tagger.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        if (step + 1) % SAVE_EVERY == 0:
            with atomic_write(checkpoint) as file:
                torch.save((step + 1, tagger.state_dict(), optimizer.state_dict()), file)
            mean, seconds = sum(losses[-SAVE_EVERY:]) / SAVE_EVERY, time.process_time()
            print(
                f"step {step + 1:,} of {len(order):,}, loss {mean:.4f}, {seconds:.0f} s", flush=True
            )
    return tagger


def main(notes_file: Path, out: Path, epochs: int) -> None:
    torch.set_flush_denormal(True)
    notes, space = notes_file.read_text().splitlines(), cast(Space, Space.of_model(CLINICAL))
    batches = batches_of(notes, space, out / "work")
    checkpoint = out / "work" / f"{digest([str(epochs), *notes])[:16]}.pt"
    train(batches, space, epochs, checkpoint).save(out)
    pieces = sum(len(batch["ids"]) for batch in batches)
    print(f"{len(notes):,} notes, {pieces:,} pieces, {time.process_time():.0f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else EPOCHS)
