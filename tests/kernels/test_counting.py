"""The counter of launches and waits. With a GPU, its waits are checked against torch's own."""

import warnings

import numpy as np
import pytest
import torch

from tests.kernels.counting import counting

WAITS = {
    "x.sum().item()": 1,
    "bool(x.any())": 1,
    "x.tolist()": 1,
    "x.cpu().numpy()": 1,
    "x.cpu().sum().item()": 1,
    "x.nonzero()": 1,
    "x[x > 1]": 1,
    "x[[0, 1]]": 1,
    "x[torch.arange(2)]": 1,
    "torch.repeat_interleave(x)": 1,
    "torch.tensor([1], device=x.device)": 1,
    "x.new_tensor([1])": 1,
    "torch.from_numpy(np.ones(2)).to(x.device)": 1,
    "torch.ones(2).to(x.device).tolist()": 2,
    "x.clone().copy_(torch.arange(3))": 1,
    "x.masked_fill(x > 1, x[0])": 1,
    "x.masked_fill(x > 1, 0)": 0,
    "x[x]": 0,
    "torch.repeat_interleave(x, output_size=3)": 0,
    "torch.arange(3, device=x.device).to(x.device)": 0,
    "torch.ones(2).to(x.device, non_blocking=True)": 0,
    "torch.ones(2).nonzero().tolist()": 0,
    "x * torch.tensor(2)": 0,
}


@pytest.mark.parametrize("code", WAITS)
def test_waits(code, device):
    names = {"x": torch.arange(3, device=device), "torch": torch, "np": np, "__name__": "code"}
    with counting() as counts:
        eval(code, names)
    assert len(counts.waits) == WAITS[code], counts.waits
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("warn")
        with warnings.catch_warnings(record=True, action="always") as caught:
            eval(code, names)
        torch.cuda.set_sync_debug_mode("default")
        assert bool(caught) == bool(WAITS[code])


def test_launches_include_the_backward_pass_but_no_view_allocation_or_work_on_the_host():
    x, given = torch.ones(2, 2, requires_grad=True), torch.ones(2)
    with counting(host=[given]) as counts:
        torch.autograd.grad(x.T.exp(), x, x.new_empty(2, 2))
        (given + torch.ones(2)).tolist()
    assert counts.launches == ["exp", "mul"]
    assert not counts.waits
