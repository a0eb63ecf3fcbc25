"""Whether a message makes one claim, so that one entry can be its answer. All of it is by masks."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from stealth_model.findings.mentions import Mentions
from stealth_model.findings.tagger import Kind

_SAME_DIAGNOSIS = 0.75  # the least cosine between two mentions of one
_LONGEST_NAME = 32  # in pieces; the vector of a longer message is mostly of other things


@dataclass(frozen=True, repr=False)
class Claims:
    is_one: Tensor
    """`[messages]` whether it neither has several diagnoses, nor only denies, doubts or warns."""
    is_family: Tensor
    """`[messages]` whether all that it claims is a relative's."""
    speakers: Tensor
    """`[slots]` whether a mention says more clearly what its message claims than the whole does."""
    owners: Tensor
    """`[slots]` the message of each. This alone is public."""

    @classmethod
    def of(cls, mentions: Mentions, pieces: Tensor) -> Self:
        """`pieces` `[messages]` are their counts."""
        slots, counts = mentions.slots, torch.tensor(mentions.counts)
        owners = torch.repeat_interleave(counts, output_size=len(mentions.vectors))

        def total(values: Tensor) -> Tensor:
            return values.new_zeros(len(counts), *values.shape[1:]).index_add_(0, owners, values)

        def any_of(flags: Tensor) -> Tensor:
            return total(flags.long()) > 0

        kinds = slots.assertions
        affirmed = (kinds == Kind.PRESENT.value) | (kinds == Kind.HISTORICAL.value)
        before = affirmed.cumsum(0) - affirmed.long()
        first = affirmed & (before == before[counts.cumsum(0) - counts][owners])
        cosines = (mentions.vectors * total(mentions.vectors * first[:, None])[owners]).sum(1)
        several = any_of(affirmed & (cosines < _SAME_DIAGNOSIS))
        says_more = any_of((kinds > 0) & ~affirmed) | mentions.asides | (pieces > _LONGEST_NAME)
        return cls(
            is_one=~several & (any_of(affirmed) | ~says_more),
            is_family=any_of(kinds == Kind.FAMILY.value) & ~any_of(affirmed),
            speakers=first & (says_more[owners] | slots.reworded) & ~several[owners],
            owners=owners,
        )

    def has_speaker(self, keeps_own: Tensor) -> Tensor:
        """`[messages]`"""
        return self.spoken(torch.zeros_like(keeps_own), self.speakers, keeps_own)

    def spoken(self, of_messages: Tensor, of_slots: Tensor, keeps_own: Tensor) -> Tensor:
        """Each message's values, or its speaker's unless it `keeps_own`."""
        if of_messages.dtype == torch.bool:
            return self.spoken(of_messages.long(), of_slots.long(), keeps_own) > 0
        chosen = (self.speakers & ~keeps_own[self.owners]).view(-1, *[1] * (of_slots.ndim - 1))
        zeros = torch.zeros_like(of_messages)
        has_one = zeros.index_add(0, self.owners, torch.ones_like(of_slots) * chosen)
        return (of_messages * (1 - has_one)).index_add(0, self.owners, of_slots * chosen)
