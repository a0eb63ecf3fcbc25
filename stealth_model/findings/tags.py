"""From the head's logits to decisions about pieces and messages, all of them by masks."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from stealth_model.encoder.packing import runs_within
from stealth_model.findings.tagger import PIECES_AT_ONCE, Kind, Tagger


class Tags:
    """The head's reading of messages. Each has room for `sizes` pieces, and fills `counts`."""

    def __init__(
        self, tagger: Tagger, inputs: Tensor, states: Tensor, sizes: Sequence[int], counts: Tensor
    ) -> None:
        """`inputs` and `states` are `[sum(sizes), width]`."""
        device, firsts = inputs.device, [0, *accumulate(sizes)]
        room, first = torch.tensor([sizes, firsts[:-1]], device=device)
        self._messages = len(sizes)
        self._owners = torch.repeat_interleave(room, output_size=len(inputs))
        places = torch.arange(len(inputs), device=device) - first[self._owners]
        self._real = places < counts[self._owners]
        self._follows = self._real & (places > 0)
        tagged = []
        for run in runs_within(sizes, PIECES_AT_ONCE):
            own = slice(firsts[run.start], firsts[run.stop])
            tagged.append(tagger(inputs[own], states[own], self._follows[own], max(sizes[run])))
        logits, self._starts = map(torch.cat, zip(*tagged, strict=True))
        self._chances = logits.softmax(1)

    def affirmed(self) -> Tensor:
        """`[messages]` the share of the mentions' pieces that are present, or 1 if it has none."""
        nothing, present, *_ = self._chances.unbind(1)
        mentioned = self._real & (nothing < 0.5)
        denied = mentioned & (nothing + 2 * present < 1)  # the other kinds outweigh it
        totals = nothing.new_zeros(2, self._messages)
        totals.index_add_(1, self._owners, torch.stack([denied, mentioned]).float())
        return 1 - totals[0] / totals[1].clamp(min=1)

    def mentions(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each piece: whether it is inside a finding, whether it begins it, and its votes.

        The votes `[pieces, 3]` are the chances of present, absent and family.
        """
        votes = self._chances[:, Kind.PRESENT : Kind.FAMILY + 1]
        inside = self._real & (votes.sum(1) > 0.5)
        begins = inside & ((self._starts > 0) | ~(self._follows & inside.roll(1)))
        return inside, begins, votes
