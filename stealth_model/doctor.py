"""What this machine can run, and how to mend what it cannot. Nothing here uses the network."""

import platform
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from importlib import metadata
from typing import Literal

import torch

from stealth_kernels.backends import triton_is_interpreted, triton_obstacle
from stealth_model import __version__
from stealth_model.coding.code_set import CodeSet
from stealth_model.data.builtin import builtin
from stealth_model.encoder import DEFAULT_REFERENCE, Space, resolve_runtime
from stealth_model.encoder.network.config import CLINICAL
from stealth_model.encoder.network.runtime import fastest_dtype
from stealth_model.encoder.spaces.hub import is_cached
from stealth_model.errors import StealthError
from stealth_model.retrieval.backend import faiss_gpu_count, faiss_obstacle, load_faiss
from stealth_model.retrieval.builtin import builtin_folder
from stealth_model.retrieval.index import Index

State = Literal["ok", "note", "problem"]
Diagnosis = tuple[State, str, str | None]

_PREPARE = "Run `stealth prepare` while online."
_SWAP_FAISS = "Run: pip uninstall -y faiss-cpu faiss-gpu && pip install {}"


@dataclass(frozen=True)
class CheckResult:
    """A `note` costs speed or an optional feature. A `problem` stops something that should work."""

    name: str
    state: State
    detail: str
    fix: str | None


def diagnose() -> list[CheckResult]:
    checks: dict[str, Callable[[], Diagnosis]] = {
        "STEALTH": _release,
        "CUDA": _cuda,
        "Triton": _triton,
        "Precision": _precision,
        "FAISS": _faiss,
        "Reference": _reference,
        "icd10 index": _builtin_index,
        "code set": _code_set,
    }
    return [CheckResult(name, *check()) for name, check in checks.items()]


def _release() -> Diagnosis:
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    return "ok", f"{__version__} with {versions}, on {sys.platform} {platform.machine()}", None


def _cuda() -> Diagnosis:
    if torch.cuda.is_available():
        return "ok", f"CUDA {torch.version.cuda}; auto is {resolve_runtime()}", None
    if not shutil.which("nvidia-smi"):
        return (
            "note",
            "no NVIDIA driver, so models run on the CPU",
            "Install one if there is a GPU.",
        )
    if torch.version.cuda is None:
        fix = "Install a CUDA build of torch: see https://pytorch.org/get-started/locally/"
        return "problem", "there is an NVIDIA driver, but this torch is a CPU build", fix
    fix = (
        f"Check CUDA_VISIBLE_DEVICES, and that nvidia-smi shows CUDA {torch.version.cuda} or later."
    )
    return "problem", "torch cannot reach the GPU", fix


def _triton() -> Diagnosis:
    version = _version("triton")
    if version is None:
        fix = "Run: pip install triton" if sys.platform == "linux" else "Triton needs Linux."
        return "note", "not installed, so the kernels' torch versions run", fix
    if triton_is_interpreted():
        return "note", f"{version}, in its slow interpreter", "Unset TRITON_INTERPRET."
    if not torch.cuda.is_available():
        return "ok", f"{version}, unused without CUDA", None
    if obstacle := triton_obstacle(torch.device("cuda")):
        cause, fix = obstacle
        return "note", f"{version} cannot run ({cause}), so torch does its work", fix
    return "ok", f"{version}, kernels run on the GPU", None


def _precision() -> Diagnosis:
    fastest = fastest_dtype()
    if torch.cuda.is_available():
        return "ok", f"{fastest} is the fastest on the GPU, and the default", None
    if fastest == "float32":
        return "ok", "float32 is the fastest, as this CPU has no quick int8 or bfloat16", None
    lacks = "" if fastest == "int8" else ", which has no quick int8"
    return "ok", f"{fastest} is the fastest on this CPU{lacks}, and the default for answers", None


def _faiss() -> Diagnosis:
    if obstacle := faiss_obstacle():
        return "note", "unavailable, so all search is exact, by NumPy", obstacle
    version = load_faiss().__version__
    if _version("faiss-cpu") and _version("faiss-gpu"):
        fix = _SWAP_FAISS.format("faiss-gpu" if torch.cuda.is_available() else "faiss-cpu")
        return "problem", "faiss-cpu and faiss-gpu have overwritten each other's files", fix
    if faiss_gpu_count():
        return "ok", f"{version}, searches on the GPU", None
    if torch.cuda.is_available():
        return "note", f"{version} sees no GPU, so it uses the CPU", _SWAP_FAISS.format("faiss-gpu")
    return "ok", f"{version}, searches on the CPU", None


def _reference() -> Diagnosis:
    if is_cached(DEFAULT_REFERENCE):
        return "ok", f"{DEFAULT_REFERENCE} is cached", None
    return "note", f"{DEFAULT_REFERENCE} will be downloaded on first use", _PREPARE


def _builtin_index() -> Diagnosis:
    try:
        space = Space.of_model(CLINICAL) or Space.default()
        folder = builtin_folder(builtin("icd10"), space)
    except StealthError as error:
        return "problem", "the installation is incomplete", str(error)
    try:
        index = Index.load(folder, space=space, device="cpu")
    except StealthError:
        return "note", "will be built on first use", _PREPARE
    return "ok", f"{len(index):,} rows of {index.settings.source}, in {folder}", None


def _code_set() -> Diagnosis:
    own = CodeSet.load()
    if date.today() <= own.last_day:
        return "ok", f"ICD-10-CM of {own.release}, valid until {own.last_day}", None
    fix = "Download the current tabular list from CDC, and give it as `code_set`."
    return "note", f"ICD-10-CM of {own.release} ended on {own.last_day}", fix


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
