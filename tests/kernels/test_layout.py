"""The package's shape: one pattern for every kernel, and imports that point one way."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import stealth_kernels

PACKAGE = Path(stealth_kernels.__file__).parent


def imports_within(package):
    """For each module, those of the package that it imports, inside functions too."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in files}

    def imported_by(name):
        for node in ast.walk(ast.parse(files[name].read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parents = name.split(".")[: -node.level] if node.level else []
                source = ".".join(filter(None, [*parents, node.module]))
                for target in (f"{source}.{alias.name}" for alias in node.names):
                    yield target if target in modules else source

    return {name.removesuffix(".__init__"): modules & set(imported_by(name)) for name in files}


def test_the_package_has_no_import_cycle():
    graph = imports_within(PACKAGE)
    assert "stealth_kernels.attention.ops" in graph["stealth_kernels.attention"]
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


@pytest.mark.parametrize(
    "statement",
    ["import toy.ops", "from toy import ops", "from toy.ops import f", "from . import ops"],
)
def test_the_same_check_finds_a_cycle_through_a_function(tmp_path, statement):
    (package := tmp_path / "toy").mkdir()
    (package / "__init__.py").write_text(f"def public():\n    {statement}\n")
    (package / "ops.py").write_text("from toy import public\n")
    with pytest.raises(CycleError):
        TopologicalSorter(imports_within(package)).prepare()


@pytest.mark.parametrize("kernel", ["attention", "distances", "sie", "scan"])
def test_each_kernel_has_a_definition_triton_code_and_ops(kernel):
    graph, folder = imports_within(PACKAGE), f"stealth_kernels.{kernel}"
    assert {f"{folder}.definition", f"{folder}.ops"} <= graph[folder]
    assert f"{folder}.kernels" in graph[f"{folder}.ops"]
    assert not [name for name in graph[f"{folder}.definition"] if name.endswith(("ops", "kernels"))]
