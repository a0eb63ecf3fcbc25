"""Replays calls of compiled loops under valgrind, with their secrets declared undefined."""

import platform
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch

from stealth_kernels import compiled
from stealth_kernels.scan import native as scan_native

needs_valgrind = pytest.mark.skipif(
    platform.system() != "Linux"
    or not (shutil.which("valgrind") and shutil.which("cc"))
    or not Path("/usr/include/valgrind/memcheck.h").exists(),
    reason="needs Linux, valgrind with its headers, and a C compiler to link the harness",
)

LABELS = 3, 4, 6  # among the arguments of `rank`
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


@contextmanager
def recorded_calls():
    """Yields a list that fills with calls for `memcheck`.

    Only a network's stages and the rows' labels are public.
    """
    calls, stages = [], []
    call, packed = compiled.call, scan_native._packed

    def record_stages(network):
        stages.append(packed(network))
        return stages[-1]

    def record_call(loops, name, *arguments):
        public = [*stages, *(arguments[at] for at in LABELS)] if name == "rank" else stages
        calls.append((compiled.library(loops), name, arguments, public))
        call(loops, name, *arguments)

    with (
        mock.patch.object(scan_native, "_packed", record_stages),
        mock.patch.object(compiled, "call", record_call),
    ):
        yield calls


def memcheck(calls, folder):
    """Replay `(library, name, arguments, public tensors)`, and return what valgrind reports."""
    declarations, body, contents = set(), [], b""
    objects = {}
    for library, name, arguments, public in calls:
        objects.setdefault(library, f"loops{len(objects)}.o")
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
    for library, file in objects.items():
        (folder / file).write_bytes(library.object_code)
    link = ["cc", "-no-pie", "main.c", *objects.values(), "-o", "replay"]
    subprocess.run(link, cwd=folder, check=True)
    command = ["valgrind", "--quiet", "--read-inline-info=no", "./replay"]
    done = subprocess.run(command, cwd=folder, input=contents, capture_output=True, check=True)
    return done.stderr.decode()
