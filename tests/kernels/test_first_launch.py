"""A Triton that is installed and cannot launch: torch does its work, and `doctor` says why."""

import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from stealth_kernels import BackendUnavailableError
from stealth_kernels.backends import use_triton
from tests.kernels.offline import compile_launches

ON_A_GPU = SimpleNamespace(is_cuda=True, device=torch.device("cuda", 1))
GCC_FAILED = subprocess.CalledProcessError(1, ["gcc", "driver.c"])


@pytest.fixture
def gpu(triton, monkeypatch, tmp_path):
    """Two pretended ones, with gcc. A launch raises `error`, and `headers` starts empty."""
    from stealth_kernels import runtime

    gpu = SimpleNamespace(error=None, launches=0, chosen=[], headers=tmp_path)

    def launch(*args, **options):
        gpu.launches += 1
        if gpu.error:
            raise gpu.error

    facts = {"INTERPRETED": False, "_CAPABILITIES": [(9, 0)] * 2, "_HAS_C_COMPILER": True}
    facts |= {
        "_nothing": {(1,): launch},
        "sysconfig": SimpleNamespace(get_path=lambda *_: tmp_path),
    }
    for name, value in facts.items():
        monkeypatch.setattr(runtime, name, value)
    monkeypatch.setattr(torch.cuda, "device", lambda n: nullcontext(gpu.chosen.append(n)))
    runtime._first_launch.cache_clear()
    yield gpu
    runtime._first_launch.cache_clear()


def test_one_launch_is_tried_on_the_gpu_that_is_used(gpu):
    assert use_triton("auto", ON_A_GPU) and use_triton("triton", ON_A_GPU)
    assert (gpu.launches, gpu.chosen) == (1, [1])


def test_none_is_tried_while_torch_compiles(gpu):
    def add(x):
        return x + use_triton("auto", ON_A_GPU)

    assert torch.compile(add, backend="eager", fullgraph=True)(torch.zeros(())) == 1
    assert gpu.launches == 0


@pytest.mark.parametrize(
    ("error", "has_headers", "cause", "fix"),
    [
        (GCC_FAILED, False, "has no Python.h", "apt install python3."),
        (GCC_FAILED, True, "CalledProcessError: Command", "Check the C compiler"),
        (AssertionError("libcuda.so cannot\nbe found"), False, "cannot be found", "NVIDIA driver"),
    ],
)
def test_a_failed_launch_leaves_the_work_to_torch(gpu, monkeypatch, error, has_headers, cause, fix):
    gpu.error = error
    if has_headers:
        (gpu.headers / "Python.h").touch()
    assert not use_triton("auto", ON_A_GPU)
    with pytest.raises(BackendUnavailableError, match=cause):
        use_triton("triton", ON_A_GPU)
    assert gpu.launches == 1

    from stealth_model import doctor

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    state, detail, said = doctor._triton()
    assert state == "note" and cause in detail and "torch does its work" in detail and fix in said


def trial_launch():
    from stealth_kernels import runtime

    torch.cuda.device = nullcontext
    assert runtime._first_launch(0) is None


def test_kernels_compile_for_the_trial_launch(triton):
    [launch] = compile_launches(trial_launch, 90)
    assert (launch.kernel, launch.target) == ("_nothing", "sm_90")
