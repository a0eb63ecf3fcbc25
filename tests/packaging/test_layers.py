"""Rules about the source itself. Imports count wherever they stand, inside functions too."""

import ast
import re
import tomllib
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]

# A part may import from its own line and from those below it.
LAYERS = [
    "app pages cli __main__",
    "service attacks evaluation training vault doctor",
    "pipeline",
    "retrieval findings",
    "encoder",
    "coding",
    "answers crypto data stealth_kernels",
    "_io locations extras errors progress __version__",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}

FLAG = re.compile(r"(?<![\w-])--([a-z]|$)")
# These give commands to type, as advice in a report or as an example in a model card.
ADVICE = {"attacks.catalogue", "attacks.envelopes", "training.card"}


@cache
def modules():
    folders = (ROOT / name for name in ("stealth_model", "stealth_kernels", "pages"))
    return [
        (".".join(file.relative_to(ROOT).with_suffix("").parts), ast.parse(file.read_bytes()))
        for file in [ROOT / "app.py", *(file for one in folders for file in one.rglob("*.py"))]
    ]


@cache
def imports():
    """Each module with the full name of each thing that it imports."""
    found = []
    for module, tree in modules():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                found += [(module, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                parents = module.split(".")[: -node.level] if node.level else []
                source = ".".join(filter(None, [*parents, node.module]))
                found += [(module, f"{source}.{alias.name}") for alias in node.names]
    return found


def part_of(name):
    return name.removeprefix("stealth_model.").partition(".")[0]


def imports_between_parts():
    for module, name in imports():
        ours = name.partition(".")[0] in ("stealth_model", "stealth_kernels", "pages", "app")
        # The top package only gathers names for users.
        if ours and part_of(module) not in ("__init__", part_of(name)):
            yield module, name


def test_every_part_has_a_layer():
    assert {part_of(module) for module, _ in modules()} - {"__init__"} <= DEPTH.keys()


def test_imports_point_down():
    upward = [
        (module, name)
        for module, name in imports_between_parts()
        if DEPTH.get(part_of(name), 0) < DEPTH[part_of(module)]
    ]
    assert upward == []


def test_the_parts_of_a_layer_form_no_cycle():
    graph = TopologicalSorter()
    for module, name in imports_between_parts():
        graph.add(part_of(module), part_of(name))
    order = list(graph.static_order())  # raises CycleError, which names the cycle
    assert order.index("data") < order.index("crypto")


def test_a_sender_s_code_imports_no_torch():
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    heavy = {"stealth_kernels", *(re.match(r"\w+", one)[0] for one in groups["kernels"])}
    light = {"coding", "answers", "crypto", "data", *LAYERS[-1].split()}
    assert "torch" in heavy
    assert [
        (m, name) for m, name in imports() if part_of(m) in light and part_of(name) in heavy
    ] == []


def test_the_pipeline_the_index_and_the_file_readers_know_nothing_of_icd_10():
    """They reach a built-in corpus through `data.builtin`, and its codes through a `Coder`."""
    users = {part_of(module) for module, name in imports() if part_of(name) == "coding"}
    assert "findings" in users
    assert users.isdisjoint({"pipeline", "retrieval", "data", "encoder", "answers", "crypto"})


def test_crypto_keeps_its_private_modules():
    private = re.compile(r"stealth_model\.crypto\.(.*\.)?_")
    assert {part_of(module) for module, name in imports() if private.match(name)} == {"crypto"}


def test_no_message_of_the_library_names_a_flag():
    """Any string counts, since many messages are built far from their `raise`."""
    found = set()
    for module, tree in modules():
        if part_of(module) in ("cli", "app", "pages"):
            continue
        nodes = list(ast.walk(tree))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        if module.removeprefix("stealth_model.") in ADVICE:
            nodes = [one for node in nodes if isinstance(node, ast.Raise) for one in ast.walk(node)]
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and node not in docstrings and FLAG.search(node.value):
                found.add(f"{module}:{node.lineno}")
    assert not found, "\n".join(sorted(found))
