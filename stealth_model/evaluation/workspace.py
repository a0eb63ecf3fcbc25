"""Finished pieces of a study, kept so that nothing is computed twice and a killed run resumes."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from stealth_model import __version__
from stealth_model._io import StrPath, atomic_write
from stealth_model.progress import Progress

Item = TypeVar("Item")
Arrays = dict[str, np.ndarray]

_VERSION = 1


class Workspace:
    """A piece is filed under a digest of all that it depends on, so a stale one is never found.

    Without a folder, pieces stay in memory. Embeddings are as revealing as their texts.
    """

    def __init__(self, folder: StrPath | None = None) -> None:
        self.folder = None if folder is None else Path(folder)
        self._memory: dict[str, Arrays] = {}

    def arrays(self, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        name = digest(inputs)
        if self.folder is None:
            if name not in self._memory:
                self._memory[name] = compute()
            return self._memory[name]
        path = self.folder / f"{name}.safetensors"
        with suppress(OSError, SafetensorError):  # a damaged piece is computed again
            return load(path.read_bytes())
        found = compute()
        with atomic_write(path, private=True) as file:
            file.write(save({key: np.ascontiguousarray(value) for key, value in found.items()}))
        return found

    def value(self, inputs: Any, compute: Callable[[], Any]) -> Any:
        """The same for anything that JSON can hold."""

        def encoded() -> Arrays:
            return {"json": np.frombuffer(json.dumps(compute()).encode(), np.uint8)}

        return json.loads(self.arrays(inputs, encoded)["json"].tobytes())


def digest(inputs: Any) -> str:
    """`inputs` may hold bytes and arrays, besides what JSON can."""

    def of_buffer(value: Any) -> str:
        content = value.tobytes() if isinstance(value, np.ndarray) else value
        return hashlib.sha256(content).hexdigest()

    content = json.dumps([_VERSION, __version__, inputs], default=of_buffer)
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def counted(items: Iterable[Item], progress: Progress | None) -> Iterator[Item]:
    """Yield each item, reporting how many have been dealt with."""
    listed = list(items)
    for done, item in enumerate(listed):
        if progress:
            progress(done, len(listed))
        yield item
    if progress:
        progress(len(listed), len(listed))
