"""The part of reading that differs between kinds of tokenizer, and how texts lie while it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from stealth_kernels.scan import shifted
from stealth_model.encoder.lexicon.lookups import Steps


class Stretches:
    """Texts end to end, each in a stretch of positions that it never leaves. All this is public."""

    def __init__(self, sizes: Sequence[int], device: torch.device) -> None:
        self.sizes, self.longest = sizes, max(sizes)
        counts = torch.tensor(sizes, device=device)
        self.lasts = counts.cumsum(0) - 1  # [texts]
        self.firsts = self.lasts + 1 - counts  # [texts]
        self.owners = torch.repeat_interleave(counts)  # [positions] the text of each
        self.origins = self.firsts[self.owners]  # [positions] where that text begins
        self.places = torch.arange(len(self.owners), device=device)

    def totals(self, values: Tensor) -> Tensor:
        """`[positions]` -> `[texts]` sums."""
        running = values.cumsum(0)[self.lasts]
        return running - shifted(running, 1)


@dataclass(frozen=True)
class Decoded:
    """Texts as bytes, each followed by a space. The tensors are `[positions]`, and secret."""

    stretches: Stretches
    octets: Tensor = field(repr=False)
    labels: Tensor = field(repr=False)  # see `utf8.decode`
    filler: Tensor = field(repr=False)  # whether a byte is padding


class Splitter(nn.Module):
    cpu_positions = 1 << 16  # texts are read in groups of about this size, which bounds memory
    match_keys: Tensor
    match_values: Tensor

    def __init__(self, tables: dict[str, Tensor]) -> None:
        super().__init__()
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def room(self, size: int) -> int:
        """The positions in which the pieces of a text of `size` bytes are found."""
        return size + 1

    def forward(self, texts: Decoded, steps: Steps) -> tuple[Tensor, Stretches]:
        """`id + 1` at one position of each piece and 0 elsewhere, and the stretches of those.

        The last position of a stretch has no piece.
        """
        raise NotImplementedError
