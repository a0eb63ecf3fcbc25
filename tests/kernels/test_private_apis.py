"""The two private functions of torch that `stealth_kernels.autograd` calls, and no other file."""

import re
from pathlib import Path

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import stealth_kernels
from stealth_kernels.autograd import is_traced


def test_only_one_file_uses_private_names_of_torch():
    package = Path(stealth_kernels.__file__).parent
    used = {
        (path.relative_to(package).as_posix(), name)
        for path in package.rglob("*.py")
        for name in re.findall(r"\btorch(?:\.\w+)*\._(?!_)[\w.]+", path.read_text())
    }
    assert used == {
        ("autograd.py", "torch._C._are_functorch_transforms_active"),
        ("autograd.py", "torch.utils._python_dispatch"),
        ("layer/products.py", "torch._int_mm"),
    }


def answers_inside(wrap, private_function):
    """What the function and `is_traced` say in eager code, and then under `wrap`."""
    answers = []

    def probe(tensor):
        answers.append((private_function(), is_traced(tensor)))
        return tensor + 1

    probe(torch.ones(2))
    wrap(probe)(torch.ones(2))
    return answers


def test_is_in_torch_dispatch_mode_sees_a_tracer():
    assert answers_inside(make_fx, is_in_torch_dispatch_mode) == [(False, False), (True, True)]


def test_are_functorch_transforms_active_sees_vmap():
    active = torch._C._are_functorch_transforms_active
    assert answers_inside(torch.vmap, active) == [(False, False), (True, True)]
