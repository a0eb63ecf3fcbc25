"""A fused function gives what its torch code gives."""

import pytest
import torch

from stealth_kernels import compiled
from stealth_kernels.scan import shifted
from stealth_kernels.scan.fusion import fused

pytest.importorskip("llvmlite")


@fused
def everything(numbers, flags, octets, reach):
    small = ~(numbers >= 3) & (numbers > -3) | (numbers == 7) ^ shifted(flags, reach)
    mixed = (shifted(numbers + 1, -reach) >> 1) * numbers - 2 + flags + (small.long() << 40)
    masked = flags * (mixed | 5) + (shifted(~mixed, 1) ^ octets.long()) * small + flags * 9
    sums = torch.stack([masked.cumsum(0), shifted(flags.cumsum(0), -1), masked, numbers])
    return small * flags, sums, shifted(masked != 0, -1), (numbers <= flags) | (mixed < 0), numbers


@pytest.mark.parametrize("reach", [2, 9])
@pytest.mark.parametrize("count", [0, 1, 4, 7, 130])
def test_every_operation_agrees_with_torch_in_one_call(monkeypatch, count, reach):
    generator = torch.Generator().manual_seed(count)
    numbers = torch.randint(-9, 9, (2 * count,), generator=generator)[::2]
    flags = torch.rand(count, generator=generator) < 0.5
    octets = torch.randint(256, (count,), generator=generator, dtype=torch.uint8)
    call, names = compiled.call, []
    monkeypatch.setattr(compiled, "call", lambda *given: (names.append(given[1]), call(*given)))
    expected = everything.__wrapped__(numbers, flags, octets, reach)
    torch.testing.assert_close(everything(numbers, flags, octets, reach), expected, rtol=0, atol=0)
    assert names == ["everything"]


def test_what_cannot_be_fused_is_refused():
    numbers = torch.arange(5)
    with pytest.raises(ValueError, match="one shape"):
        everything(numbers, numbers[1:] > 0, numbers, 2)
    with pytest.raises(TypeError, match="cannot branch"):
        fused(lambda values: (values if values > 0 else ~values,))(numbers)
