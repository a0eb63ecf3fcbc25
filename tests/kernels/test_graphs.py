"""`Replay`, on CUDA's graphs where there is a GPU and on pretended ones elsewhere."""

from contextlib import nullcontext

import pytest
import torch

from stealth_kernels.graphs import Replay
from tests.kernels.pretend_graphs import pretend_graphs


@pytest.fixture
def replay(device):
    with nullcontext() if device == "cuda" else pretend_graphs():
        yield lambda function, **options: Replay(function, torch.device(device), **options)


def test_python_runs_twice_for_a_shape_and_every_call_gets_its_own_answer(replay):
    calls = []

    def power(x, exponent):
        calls.append((len(x), exponent))
        return x**exponent, None

    replayed = replay(power)
    cases = [(torch.randn(size), exponent) for size, exponent in [(2, 2), (3, 2), (2, 3)] * 4]
    answers = [replayed(*case) for case in cases]
    assert calls == [(2, 2), (3, 2), (2, 3)] * 2
    assert replayed.captured == 3
    for (x, exponent), (answer, nothing) in zip(cases, answers, strict=True):
        torch.testing.assert_close(answer.cpu(), x**exponent)
        assert nothing is None


def test_each_call_adds_its_gradient_once(replay, device):
    weight = torch.ones(2, device=device, requires_grad=True)

    def learn(x):
        loss = (weight * x).sum()
        loss.backward()
        return loss.detach()

    replayed = replay(learn)
    assert [replayed(torch.full([2], float(n))).item() for n in (1, 2, 3, 4)] == [2, 4, 6, 8]
    assert weight.grad.tolist() == [10, 10]


def test_shapes_past_the_limit_run_without_a_graph(replay):
    replayed = replay(torch.sum, limit=2)
    assert [replayed(torch.ones(size)).item() for size in [1, 2, 3] * 3] == [1, 2, 3] * 3
    assert replayed.captured == 2


def test_on_a_cpu_the_function_is_just_called():
    replayed = Replay(lambda x: x[x > 0], torch.device("cpu"))
    assert [len(replayed(torch.tensor([1, n]))) for n in (0, 1, 0)] == [1, 2, 1]


def test_a_pretended_graph_freezes_python_values_and_refuses_a_wait():
    steps = iter(range(9))
    with pretend_graphs():
        frozen = Replay(lambda x: x + next(steps), torch.device("cpu"))
        assert [frozen(torch.tensor(0)).item() for _ in range(4)] == [0, 1, 1, 1]
        waiting = Replay(lambda x: x + x.item(), torch.device("cpu"))
        waiting(torch.tensor(0))
        with pytest.raises(AssertionError, match="cannot hold"):
            waiting(torch.tensor(0))
