"""Says which extra of the slim distribution to install when a library is missing.

The extras are read from the installed metadata, so under the full distribution this does nothing.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from stealth_model.errors import StealthError

SLIM = "stealth-model-slim"

# Libraries that are imported under one name and installed under another.
_DISTRIBUTIONS = {"faiss": "faiss-cpu", "ot": "pot", "sklearn": "scikit-learn"}


class MissingExtraError(StealthError, ModuleNotFoundError):
    """`name` is the module that was not found."""


@contextmanager
def needing(extra: str | None, what: str) -> Iterator[None]:
    """Blame a missing library on `extra`, or else on the smallest extra that has it.

    `what` begins a sentence. Where these nest, the outermost extra that has the library wins, so
    that one installation is enough for the whole task.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        library = _DISTRIBUTIONS.get(module, module.replace("_", "-"))
        extras = _libraries_by_extra()
        having = [name for name, libraries in extras.items() if library in libraries]
        if not having or (extra not in having and isinstance(error, MissingExtraError)):
            raise
        chosen = extra if extra in having else min(having, key=lambda name: len(extras[name]))
        raise MissingExtraError(
            f"{what} needs {library}, which comes with the {chosen} extra. {_how_to_add(chosen)}",
            name=module,
        ) from None


def _slim_requirements() -> list[str]:
    try:
        return metadata.requires(SLIM) or []
    except metadata.PackageNotFoundError:
        return []


def _libraries_by_extra() -> dict[str, set[str]]:
    extras: dict[str, set[str]] = {}
    for requirement in _slim_requirements():
        if found := re.match(r"""([\w-]+).*extra == ['"](\w+)""", requirement):
            extras.setdefault(found[2], set()).add(found[1])
    return extras


def _how_to_add(extra: str) -> str:
    """The project is not on PyPI, so the command names the source that it was built from."""
    from urllib.request import url2pathname  # slow to import

    assets = next(line for line in _slim_requirements() if line.startswith("stealth-model-assets"))
    url = assets.partition("@")[2].split()[0].removesuffix("/assets")
    if url.startswith("file:") and not Path(url2pathname(urlsplit(url).path)).is_dir():
        return f'In a clone of the project, run: pip install "./slim[{extra}]"'
    return f'Run: pip install "{SLIM}[{extra}] @ {url}"'
