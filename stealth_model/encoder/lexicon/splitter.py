"""The part of reading that differs between kinds of tokenizer, and how texts lie while it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from stealth_kernels.scan import shifted
from stealth_model.encoder.lexicon.lookups import Steps


class Stretches:
    """Texts end to end, each in a stretch of positions that it never leaves. All this is public.

    A `device` of None is the host.
    """

    def __init__(self, sizes: Sequence[int], device: torch.device | None) -> None:
        self.sizes, self.longest, self.device = sizes, max(sizes), device
        self._counts = np.array(sizes, np.int64)
        self._ends = self._counts.cumsum()
        self.lasts = upload(self._ends - 1, device)  # [texts]
        self.origins = self.each(self._ends - self._counts)  # [positions] where its text begins

    def each(self, values: np.ndarray) -> Tensor:
        """`[texts]` -> `[positions]`"""
        return upload(values.repeat(self._counts), self.device)

    @cached_property
    def owners(self) -> Tensor:
        """`[positions]` the text of each."""
        return self.each(np.arange(len(self.sizes)))

    @cached_property
    def left(self) -> Tensor:
        """`[positions]` how many of its stretch come after each."""
        return upload(
            self._ends.repeat(self._counts) - np.arange(1, self._ends[-1] + 1), self.device
        )

    def totals(self, running: Tensor) -> Tensor:
        """`[..., positions]` running sums -> `[..., texts]` sums."""
        running = running.index_select(-1, self.lasts)
        return running - shifted(running, 1) if len(self.sizes) > 1 else running


def upload(array: np.ndarray, device: torch.device | None) -> Tensor:
    """Without waiting for the device."""
    tensor = torch.as_tensor(array)
    return tensor if device is None else tensor.to(device, non_blocking=True)


@dataclass(frozen=True)
class Decoded:
    """Texts as bytes, each followed by a space. The tensors are `[positions]`, and secret."""

    stretches: Stretches
    octets: Tensor = field(repr=False)
    labels: Tensor = field(repr=False)  # see `utf8.decode`
    filler: Tensor = field(repr=False)  # whether a byte is padding, which is labelled as a space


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

    def locate(self, texts: Decoded, numbers: Tensor, steps: Steps) -> Tensor:
        """For `forward`'s pieces, the marks `[2, positions]` that `Extents.of` takes.

        Each text's come at the front of its stretch.
        """
        raise NotImplementedError
