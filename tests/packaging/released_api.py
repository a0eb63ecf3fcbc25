"""Records what a release promises, and finds where the present code breaks it.

At each release, run `python tests/packaging/released_api.py TAG` and commit the JSON file.

Only the names that users write are recorded, so a definition may move or be aliased freely.
"""

import dataclasses
import importlib
import inspect
import io
import json
import os
import pkgutil
import subprocess
import sys
import tarfile
import tempfile
import typing
from pathlib import Path

SNAPSHOT = Path(__file__).with_suffix(".json")
PACKAGES = ("stealth_model", "stealth_kernels")
# The manual tells users to import these, although no `__all__` has them.
DOCUMENTED = {"stealth_model.vault.envelopes": ["add_envelopes", "search_envelopes"]}
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}


def describe():
    """Each public name, member, command and flag, with how it is called."""
    found = dict(_commands())
    for module, names in _public_names():
        for name in names:
            found |= _described(f"{module.__name__}.{name}", getattr(module, name))
    return found


def breaks(released, present):
    for name, promised in released.items():
        if name not in present:
            yield f"{name} is gone"
            continue
        now = present[name]
        for aspect in ("fields", "choices"):
            for lost in set(promised.get(aspect, ())) - set(now.get(aspect, ())):
                yield f"{name} lost {lost} from its {aspect}"
        if promised.get("takes_value") != now.get("takes_value"):
            yield f"{name} changed in whether it takes a value"
        if "parameters" in promised and "parameters" not in now:
            yield f"{name} cannot be called"
        elif "parameters" in promised:
            for fault in _parameter_breaks(promised["parameters"], now["parameters"]):
                yield f"{name}: {fault}"


def _parameter_breaks(promised, now):
    def positional(parameters):
        return [name for name, how in parameters.items() if how.startswith("positional")]

    for name, how in promised.items():
        if name not in now:
            yield f"{name} is gone"
        elif now[name] not in (how, f"{how}, optional"):
            yield f"{name} was {how}, and is {now[name]}"
    if positional(now)[: len(positional(promised))] != positional(promised):
        yield "the positional parameters changed"
    for name in now.keys() - promised.keys():
        if not now[name].endswith("optional"):
            yield f"{name} is new and required"


def _public_names():
    def packages(name):
        package = importlib.import_module(name)
        yield package
        for child in pkgutil.iter_modules(package.__path__):
            if child.ispkg and not child.name.startswith("_"):
                yield from packages(f"{name}.{child.name}")

    for name in PACKAGES:
        yield from ((package, getattr(package, "__all__", ())) for package in packages(name))
    yield from ((importlib.import_module(name), names) for name, names in DOCUMENTED.items())


def _described(name, value):
    found = {name: _call(value)}
    if not inspect.isclass(value):
        return found
    fields = list(getattr(value, "model_fields", getattr(value, "_fields", ())))
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value)]
    if fields:
        found[name]["fields"] = [field for field in fields if not field.startswith("_")]
    for base in value.__mro__:
        if base.__module__.startswith(PACKAGES):
            for member in vars(base).keys() - set(fields):
                if member in PROTOCOLS or not member.startswith(("_", "model_config")):
                    found[f"{name}.{member}"] = _call(getattr(value, member))
    return found


def _call(value):
    if not callable(value) or type(value).__module__ in ("typing", "types", "collections.abc"):
        return {}
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # an exception that keeps the built-in constructor
        return {}
    described = {}
    for one in parameters:
        variadic = one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        optional = variadic or one.default is not one.empty
        described[one.name] = one.kind.description + ", optional" * optional
    return {"parameters": described}


def _commands(name="stealth", command=None):
    from typer.main import get_command

    from stealth_model.cli.main import app

    command = command or get_command(app)
    parameters = {}
    for one in command.params:
        is_flag = one.param_type_name == "option"
        place = 1 + sum(how.startswith("positional") for how in parameters.values())
        for label in [*one.opts, *one.secondary_opts] if is_flag else [f"argument {place}"]:
            kind = "flag" if is_flag else "positional"
            parameters[label] = kind if one.required else f"{kind}, optional"
            details = {"takes_value": not (is_flag and one.is_flag)}
            if choices := _choices(one.type_descriptor.annotation):
                details["choices"] = choices
            yield f"{name} {label}", details
    yield name, {"parameters": parameters}
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", subcommand)


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for inner in typing.get_args(annotation) for choice in _choices(inner)]


def record(release):
    """Describe the code of `release` in a process of its own, with one name on each line."""
    archive = subprocess.check_output(["git", "archive", release], cwd=SNAPSHOT.parents[2])
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        code = "import json, released_api; print(json.dumps(released_api.describe()))"
        search = {"PYTHONPATH": os.pathsep.join([folder, str(SNAPSHOT.parent)])}
        output = subprocess.check_output(
            [sys.executable, "-c", code], cwd=folder, env=os.environ | search
        )
    lines = (f"{json.dumps(name)}: {json.dumps(how)}" for name, how in json.loads(output).items())
    SNAPSHOT.write_text("{\n" + ",\n".join(sorted(lines)) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Give the release's tag or commit.")
    record(sys.argv[1])
