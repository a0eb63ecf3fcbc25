"""The compiled scan has no branch and no address that depends on the text.

Valgrind's memcheck follows undefined bits through every instruction, and reports a jump or an
address that they reach. So the calls of a real reading are replayed on the very object code that
the library runs, with every buffer but the list of network stages declared undefined. That covers
all texts of these sizes, where two equal traces would cover two. It also checks every bound.
"""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from stealth_kernels.scan import native as scan_native
from stealth_kernels.scan.ir import Library
from stealth_kernels.scan.loops import LOOPS
from stealth_model.encoder.lexicon import Lexicon, PieceTable
from tests.lexicon import unigram, wordpiece

pytestmark = pytest.mark.skipif(
    platform.system() != "Linux"
    or not (shutil.which("valgrind") and shutil.which("cc"))
    or not Path("/usr/include/valgrind/memcheck.h").exists(),
    reason="needs Linux, valgrind with its headers, and a C compiler to link the harness",
)

HARNESS = """
#include <stdio.h>
#include <stdlib.h>
#include <valgrind/memcheck.h>
static long next_buffer(long size, int secret) {
    void *buffer = malloc(size);
    if (fread(buffer, 1, size, stdin) != size) exit(3);
    if (secret) VALGRIND_MAKE_MEM_UNDEFINED(buffer, size);
    return (long) buffer;
}
"""


def memcheck(library, calls, folder):
    """Replay `(name, arguments, public tensors)` calls, and return what valgrind reports."""
    declarations, body, contents = set(), [], b""
    for name, arguments, public in calls:
        buffers, values = {}, []
        for argument in arguments:
            if not isinstance(argument, torch.Tensor):
                values.append(str(argument))
                continue
            storage = argument.untyped_storage()
            if storage.data_ptr() not in buffers:
                variable = buffers[storage.data_ptr()] = f"buffer{len(body)}"
                secret = not any(argument is tensor for tensor in public)
                body.append(f"long {variable} = next_buffer({storage.nbytes()}, {secret:d});")
                contents += torch.empty(0, dtype=torch.uint8).set_(storage).numpy().tobytes()
            offset = argument.data_ptr() - storage.data_ptr()
            values.append(f"{buffers[storage.data_ptr()]} + {offset}")
        declarations.add(f"void {name}({', '.join(['long'] * len(values))});")
        body.append(f"{name}({', '.join(values)});")
    source = [HARNESS, *declarations, "int main(void) {", *body, "}"]
    (folder / "main.c").write_text("\n".join(source))
    (folder / "scan.o").write_bytes(library.object_code)
    subprocess.run(["cc", "-no-pie", "main.c", "scan.o", "-o", "replay"], cwd=folder, check=True)
    command = ["valgrind", "--quiet", "--read-inline-info=no", "./replay"]
    done = subprocess.run(command, cwd=folder, input=contents, capture_output=True, check=True)
    return done.stderr.decode()


@pytest.mark.parametrize(("kind", "unused"), [(wordpiece, {"viterbi"}), (unigram, set())])
def test_no_branch_or_address_depends_on_the_text(tmp_path, monkeypatch, kind, unused):
    tokenizer = kind.tokenizer()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    lexicon = Lexicon.from_tokenizer(tmp_path / "tokenizer.json")
    calls, stages = [], []
    call, packed = scan_native.call, scan_native._packed

    def record_stages(network):
        stages.append(packed(network))
        return stages[-1]

    def record_call(name, *arguments):
        calls.append((name, arguments, stages))
        call(name, *arguments)

    monkeypatch.setattr(scan_native, "_packed", record_stages)
    monkeypatch.setattr(scan_native, "call", record_call)
    pieces = wordpiece.read(lexicon, ["Abc é, 각中 aab.", b"cab\xff\xff"], "scan", [False, True])
    PieceTable(torch.ones(tokenizer.get_vocab_size(), 48))(pieces.ids, "scan")

    assert {name for name, _, _ in calls} == {loop.__name__ for loop in LOOPS} - unused
    assert memcheck(scan_native.library(), calls, tmp_path) == ""


def indexes_with_the_id(code, table, ids, out):
    out.store((table + ids.load() * 8).load())


def branches_on_the_id(code, table, ids, out):
    for row in code.range(code.constant(4)):
        for wanted in code.cases(ids.load() ^ row, 1):
            if wanted:
                out.store((table + row * 8).load())


def test_the_same_check_catches_both_kinds_of_leak(tmp_path):
    """Decrypt-then-embed fetches a row in the first way; compilers tend to make the second."""
    leaky = [indexes_with_the_id, branches_on_the_id]
    arguments = (torch.arange(4), torch.tensor([2]), torch.tensor([0]))
    report = memcheck(Library(leaky), [(k.__name__, arguments, []) for k in leaky], tmp_path)
    findings = " ".join(word for word in report.split() if not word.startswith(("==", "0x")))
    assert "Use of uninitialised value of size 8 at indexes_with_the_id" in findings
    assert "jump or move depends on uninitialised value(s) at branches_on_the_id" in findings
