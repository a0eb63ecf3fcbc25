"""Run real reconstructions under valgrind's memcheck: python -m scripts.measure.memcheck_path

The keystream is marked undefined, so memcheck reports every branch and address that the text
reaches, inside torch and oneDNN too. The tests replay only our own loops, since this takes minutes.
It prints each line of ours at which something was reported, and fails if there is one under `scan`.
"""

import ctypes
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType
from typing import Any
from unittest import mock

REQUESTS = """
#include <valgrind/memcheck.h>
void hide(void *start, long size) { VALGRIND_MAKE_MEM_UNDEFINED(start, size); }
void show(void *start, long size) { VALGRIND_MAKE_MEM_DEFINED(start, size); }
long reports(void) { return VALGRIND_COUNT_ERRORS; }
"""
CATEGORIES = {
    "R05": "Cough",
    "J18": "Pneumonia",
    "M10": "Gout",
    "M1A": "gout",
    "R50": "Fever",
    "E11": "Type 2 diabetes mellitus",
}
NOTES = ["No cough. Mother has DM2.\nA/P: left gout (LG), E11.", "fièvre 中"]


def reports_by_line(requests: ctypes.CDLL, work: Callable[[], object]) -> Counter[str]:
    found: Counter[str] = Counter()
    place, before = "", requests.reports()

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        nonlocal place, before
        found[place] += (now := requests.reports()) - before
        here = frame.f_back if event == "return" and frame.f_back else frame
        place, before = f"{os.path.relpath(here.f_code.co_filename)}:{here.f_lineno}", now
        return on_line

    sys.settrace(lambda frame, *_: on_line if "stealth_" in frame.f_code.co_filename else None)
    try:
        work()
    finally:
        sys.settrace(None)
    return found


def leaks(requests: ctypes.CDLL, work: Callable[[], object]) -> Counter[str]:
    """What is reported only when the keystream is secret. Python itself causes some reports."""
    import torch

    from stealth_model.crypto import Unlocked, unlock
    from stealth_model.encoder.lexicon import reader

    def mark(request: str, tensor: torch.Tensor) -> None:
        getattr(requests, request)(ctypes.c_void_p(tensor.data_ptr()), ctypes.c_long(tensor.nbytes))

    def unlock_in_secret(*arguments: Any, **options: Any) -> Unlocked:
        message = unlock(*arguments, **options)
        mark("hide", torch.frombuffer(message.variants[0].keystream, dtype=torch.uint8))
        return message

    def disclose(*sizes: torch.Tensor, original: Any = reader._disclose) -> Any:
        for tensor in sizes:  # the number of pieces, and whether the text is valid
            mark("show", tensor)
        return original(*sizes)

    work()  # compiles and prepares
    background = reports_by_line(requests, work)
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(reader, "_disclose", disclose))
        patches.enter_context(
            mock.patch("stealth_model.pipeline.embedding.unlock", unlock_in_secret)
        )
        return reports_by_line(requests, work) - background


def write_code_set(folder: Path) -> Path:
    """The real list would take hours to parse and to scan under valgrind."""
    diags = (f"<diag><name>{c}</name><desc>{text}</desc></diag>" for c, text in CATEGORIES.items())
    (file := folder / "icd10cm-tabular.xml").write_text(
        "<ICD10CM.tabular><version>2026</version>"
        f"<chapter><section>{''.join(diags)}</section></chapter></ICD10CM.tabular>"
    )
    return file


def check(requests: ctypes.CDLL, code_set: Path) -> bool:
    from stealth_model import Index, Key, Reconstructor, encrypt
    from stealth_model.data.builtin import builtin
    from stealth_model.encoder import load_encoder
    from stealth_model.retrieval import hidden

    hidden.LEAST_ROUNDED = 1  # so that in int8 this small index is scored as a large one is
    key, passed = Key.generate(), True
    lone, padded = (
        [encrypt(NOTES[0], key, pad=False)],
        [encrypt(note, key, pad=True) for note in NOTES],
    )
    for dtype in "float32", "int8":
        encoder = load_encoder("clinical", device="cpu", dtype=dtype)
        index = Index.build(builtin("icd10", code_set), space=encoder.space, device="cpu")
        records = Reconstructor(index, encoder, code_set=code_set).records
        cases = {
            "one message": partial(records, lone, [key]),
            "two padded notes, with findings, evidence and codes": partial(
                records, padded, [key] * 2, findings=True, evidence=True, codes=True
            ),
        }
        for name, work in cases.items():
            found = leaks(requests, work)
            print(f"scan, {dtype}, {name}: {found.total()} reports", *found.items(), sep="\n  ")
            passed &= not found
    table = Reconstructor(index, encoder, lookup="table", code_set=code_set)
    control = leaks(requests, lambda: list(table.reconstruct(lone, key)))
    print(f"table, the control: {control.total():,} reports, at {len(control)} lines")
    return passed and bool(control)


def main() -> int:
    if library := os.environ.get("MEMCHECK_REQUESTS"):
        return 0 if check(ctypes.CDLL(library), write_code_set(Path(library).parent)) else 1
    with TemporaryDirectory() as folder:
        library = str(Path(folder, "requests.so"))
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(compiler, input=REQUESTS, text=True, check=True)
        options = ["--error-limit=no", "--read-inline-info=no", f"--log-file={folder}/log"]
        settings = {"MEMCHECK_REQUESTS": library, "PYTHONMALLOC": "malloc", "OMP_NUM_THREADS": "1"}
        command = ["valgrind", *options, sys.executable, "-u", "-m", __spec__.name]
        return subprocess.run(command, env=os.environ | settings, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
