"""Compile kernels for a GPU that is not there, exactly as their launchers would.

`compile_launches(scenario, architecture)` calls `scenario()` in a fresh process, because a process
that interprets kernels cannot compile them. There, Triton is told that it has that GPU, and each
launch compiles its kernel for the very arguments it was given, but runs nothing. A scenario is a
module-level function that makes CPU tensors and calls the library with `backend="triton"`.
"""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace

# An A100 has 163 KB for each block. The sm_80 tiles also serve GPUs that have only 99 KB.
SHARED_MEMORY = {80: 99 * 1024, 90: 163 * 1024}


@dataclass
class Launch:
    kernel: str
    dtype: str
    options: dict
    grid: list
    target: str
    registers: int
    spilled_bytes: int
    shared_bytes: int
    products: int
    tensor_core_products: int
    plain_tf32: bool


def compile_launches(scenario, architecture):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", __name__, scenario.__module__, scenario.__name__]
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [*command, str(architecture)], cwd=root, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [Launch(**fields) for fields in json.loads(done.stdout)]


def assert_fit_for(architecture, launches):
    """Every launch made a cubin that spills nothing, fits, and multiplies on tensor cores."""
    assert launches
    for launch in launches:
        assert launch.target == f"sm_{architecture}", launch
        assert launch.registers > 0, launch
        assert launch.spilled_bytes == 0, launch
        assert launch.shared_bytes <= SHARED_MEMORY[architecture], launch
        assert launch.tensor_core_products == launch.products, launch
        assert not launch.plain_tf32, launch


def record_launches(scenario, architecture):
    """Do the work of `compile_launches` in this process, which can then run no kernel."""
    import triton
    from triton.backends.compiler import GPUTarget

    from stealth_kernels import runtime

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: architecture,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
    )
    runtime.obstacle = lambda device: None
    runtime.architecture = lambda device: architecture
    launches = []

    def compile_instead(kernel, grid):
        def record(*args, **options):
            compiled = kernel.run(*args, grid=grid, warmup=True, **options)
            plain = {name: value for name, value in options.items() if isinstance(value, int)}
            launches.append(
                _describe(compiled, str(getattr(args[0], "dtype", "")), plain, list(grid))
            )

        return record

    triton.JITFunction.__getitem__ = compile_instead
    scenario()
    return launches


def _describe(compiled, dtype, options, grid):
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        dump = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(dump, text=True)))
    ptx = compiled.asm["ptx"]
    # After layout assignment, a product runs on tensor cores if its result has an `mma` layout.
    products = re.findall(r"= (?:tt\.dot|ttng\.warp_group_dot) .*-> (.*)", compiled.asm["ttgir"])
    has_instructions = "mma.sync" in ptx or "wgmma.mma_async" in ptx
    return Launch(
        kernel=compiled.name,
        dtype=dtype,
        options=options,
        grid=grid,
        target=re.search(r"\.target (sm_\d+)", ptx)[1],
        registers=int(usage["REG"]),
        spilled_bytes=int(usage["STACK"]) + int(usage["LOCAL"]),
        shared_bytes=compiled.metadata.shared,
        products=len(products),
        tensor_core_products=sum("#mma" in result for result in products) * has_instructions,
        plain_tf32=bool(re.search(r"inputPrecision = tf32\b.*xf32> \*", compiled.asm["ttir"])),
    )


if __name__ == "__main__":
    module, function, architecture = sys.argv[1:]
    found = record_launches(getattr(importlib.import_module(module), function), int(architecture))
    print(json.dumps([asdict(launch) for launch in found]))
