"""Kernel tests run on CUDA when it is there, and otherwise in Triton's interpreter."""

import importlib
import os
import sys

import pytest
import torch

if not torch.cuda.is_available() and os.environ.get("TRITON_INTERPRET") != "1":
    os.environ["TRITON_INTERPRET"] = "1"
    # `tl.sum` and its kind choose compiler or interpreter when imported, which collecting other
    # tests may have done already.
    if "triton" in sys.modules:
        importlib.reload(sys.modules["triton.language.standard"])
        importlib.reload(sys.modules["triton.language"])


@pytest.fixture(scope="session")
def device():
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def triton():
    """Triton, or a skip where it is not installed."""
    module = pytest.importorskip("triton")
    if module.__version__.startswith("3.6."):
        _let_the_interpreter_loop()
    return module


@pytest.fixture(params=["torch", "triton"])
def backend(request):
    if request.param == "triton":
        request.getfixturevalue("triton")
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def _let_the_interpreter_loop():
    """Triton 3.6 calls `int()` on a loop bound's one-element array, which NumPy 2.4 refuses."""
    from triton.runtime import interpreter

    patch_tensor = interpreter._patch_lang_tensor

    def patch_index_too(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    interpreter._patch_lang_tensor = patch_index_too
