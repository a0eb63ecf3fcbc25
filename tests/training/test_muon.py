import pytest
import torch

from stealth_model.training.muon import muon


@pytest.fixture(autouse=True)
def slow_at_bfloat16(monkeypatch):
    monkeypatch.setattr("stealth_model.training.muon.has_quick_bfloat16", lambda device: False)


@pytest.mark.parametrize("shape", [(24, 24), (16, 64), (64, 16)])
def test_the_cpu_muon_takes_the_steps_that_torchs_does(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    optimizers = [
        muon([ours], 0.01, 0.1),
        torch.optim.Muon([theirs], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(5):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    # torch's own rounding, in bfloat16, is what is left.
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_weights_stay_finite_while_the_momentum_of_dead_units_dies_away():
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(256, 128))
    optimizer = muon([weight], 0.01, 0.1)
    for exponent in range(-30, -10):
        for live_columns in (0, 30):
            optimizer.state.clear()
            weight.grad = torch.randn(256, 128) * 10.0**exponent * (torch.rand(128) < 0.3)
            weight.grad[:, :live_columns] = torch.randn(256, live_columns)
            optimizer.step()
            assert weight.isfinite().all()
