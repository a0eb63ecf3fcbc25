"""Corpora that come with the package. General code knows them only through this interface."""

import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Protocol, runtime_checkable

from stealth_model._io import StrPath
from stealth_model.data.records import Record
from stealth_model.errors import UsageError

_PROVIDER = "stealth_model.coding.corpora"


@runtime_checkable
class Builtin(Protocol):
    model: str
    """The one that searches it best."""
    column: str
    """The one that holds a row's label, which its aliases share."""
    category_length: int
    """Labels agree if this many leading characters do."""

    @property
    def name(self) -> str: ...

    @property
    def release(self) -> str: ...

    @property
    def edition(self) -> str:
        """Names its rows in a cache, and changes whenever they do."""

    @property
    def alike(self) -> tuple[str, ...]:
        """The corpora that give every message the same category as it does."""

    def records(self) -> Iterator[Record]: ...

    def alias(self, text: str, label: str) -> Record | None:
        """A row that makes `text` stand for `label`, if the corpus can answer with that."""

    def terms(self, source: StrPath) -> Iterator[Record]:
        """A user's own texts, each with its label, from a table or a file of the corpus's own."""


def builtin_corpora() -> dict[str, str]:
    """Each one's description, by its name."""
    return _provider().CORPORA


def builtin(name: str, code_set: StrPath | None = None) -> Builtin:
    """`code_set` holds another release than the installed one."""
    if name not in builtin_corpora():
        raise UsageError(
            f"No built-in corpus {name!r}. Choose from {', '.join(builtin_corpora())}."
        )
    return _provider().corpus(name, code_set)


def _provider() -> ModuleType:
    return importlib.import_module(_PROVIDER)
