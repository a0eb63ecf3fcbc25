"""A built-in index that can answer before it is whole.

Parsing and embedding even the categories is half of a cold start, so they ship ready made.
"""

import json
from pathlib import Path

import numpy as np

from stealth_model.data import BUILTIN_CORPORA, Record
from stealth_model.data.builtin import builtin
from stealth_model.encoder import Space
from stealth_model.errors import StealthError
from stealth_model.locations import assets_dir
from stealth_model.progress import Progress
from stealth_model.retrieval.builtin import builtin_folder, builtin_index
from stealth_model.retrieval.embedding import settings_for
from stealth_model.retrieval.index import Index
from stealth_model.retrieval.storage import row_line

FIRST_STAGE = "icd10-categories"


class StagedIndex:
    """`index` is the whole corpus if that is cached, and else its categories until `finish`."""

    def __init__(
        self,
        name: str,
        progress: Progress,
        *,
        space: Space | None = None,
        code_set: str | None = None,
    ) -> None:
        """`name` is a built-in corpus or the folder of an index, which has only one stage."""
        self._name, self._space, self._code_set = name, space or Space.default(), code_set
        self.whole = True
        if name not in BUILTIN_CORPORA:
            self.index = Index.load(name)
            return
        folder = builtin_folder(builtin(name, code_set), self._space)
        try:
            self.index = Index.load(folder, space=self._space)
        except StealthError:
            self.whole = name == FIRST_STAGE
            if self.whole or code_set or not first_stage_file(self._space).exists():
                self.index = builtin_index(
                    FIRST_STAGE, progress, space=self._space, code_set=code_set
                )
            else:
                self.index = read_first_stage(self._space)

    def finish(self, progress: Progress) -> None:
        """Build the rest. Other threads may search `index` meanwhile."""
        if not self.whole:
            total = sum(1 for _ in builtin(self._name, self._code_set).records())
            self.index = builtin_index(
                self._name,
                lambda done, _: progress(done, total),
                space=self._space,
                code_set=self._code_set,
            )
            self.whole = True


def first_stage_file(space: Space) -> Path:
    """Its name holds the release, the revision of the rows and the space, so none is ever stale."""
    return assets_dir() / "categories" / f"{builtin_folder(builtin(FIRST_STAGE), space).name}.npz"


def write_first_stage(space: Space) -> None:
    """In float16, since these rows serve only for a minute or two."""
    index = Index.build(FIRST_STAGE, space=space, dtype="float32")
    vectors = index.vectors(range(len(index))).astype(np.float16)
    rows = np.array([row_line(row) for row in index])
    np.savez_compressed(first_stage_file(space), vectors=vectors, rows=rows)


def read_first_stage(space: Space) -> Index:
    with np.load(first_stage_file(space)) as stored:
        rows = [Record(*json.loads(line)) for line in stored["rows"]]
        index = Index.from_vectors(stored["vectors"], rows, space)
    index.settings = settings_for(FIRST_STAGE, "auto", None)
    return index
