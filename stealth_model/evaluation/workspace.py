"""Finished pieces of a study, kept so that nothing is computed twice and a killed run resumes."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors.numpy import load, save

from stealth_model import __version__
from stealth_model._io import ContentCache, StrPath
from stealth_model.progress import Progress

Item = TypeVar("Item")
Arrays = dict[str, np.ndarray]


class Workspace:
    """Without a folder, pieces stay in memory. Embeddings are as revealing as their texts."""

    def __init__(self, folder: StrPath | None = None) -> None:
        self.folder = None if folder is None else Path(folder)
        self._cache = ContentCache(self.folder, __version__)

    def arrays(self, inputs: Any, compute: Callable[[], Arrays]) -> Arrays:
        """`inputs` are all that the result of `compute` depends on."""

        def saved() -> bytes:
            return save({name: np.ascontiguousarray(array) for name, array in compute().items()})

        return load(self._cache.get(inputs, saved))

    def array(self, inputs: Any, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return self.arrays(inputs, lambda: {"array": compute()})["array"]

    def value(self, inputs: Any, compute: Callable[[], Any]) -> Any:
        """The same for anything that JSON can hold."""
        return json.loads(self._cache.get(inputs, lambda: json.dumps(compute()).encode()))


def counted(items: Iterable[Item], progress: Progress | None) -> Iterator[Item]:
    """Yield each item, reporting how many have been dealt with."""
    listed = list(items)
    for done, item in enumerate(listed):
        if progress:
            progress(done, len(listed))
        yield item
    if progress:
        progress(len(listed), len(listed))
