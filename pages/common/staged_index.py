"""A built-in index that can answer before it is whole."""

from stealth_model.data import BUILTIN_CORPORA, load_records
from stealth_model.encoder import Space
from stealth_model.encoder.runtime import fastest_dtype
from stealth_model.errors import StealthError
from stealth_model.progress import Progress
from stealth_model.retrieval.builtin import builtin_folder, builtin_index
from stealth_model.retrieval.index import Index

FIRST_STAGE = "icd10-categories"


class StagedIndex:
    """`index` is the whole corpus if that is cached, and else its categories until `finish`."""

    def __init__(self, name: str, progress: Progress, *, space: Space | None = None) -> None:
        """`name` is a built-in corpus or the folder of an index, which has only one stage."""
        self._name, self._space = name, space or Space.default()
        self.whole = True
        if name not in BUILTIN_CORPORA:
            self.index = Index.load(name)
            return
        try:
            self.index = Index.load(builtin_folder(name, self._space), space=self._space)
        except StealthError:
            self.whole = name == FIRST_STAGE
            if self.whole:
                self.index = builtin_index(name, progress, space=self._space)
            else:  # a visitor is waiting, and these rows serve only for a minute or two
                self.index = Index.build(
                    FIRST_STAGE, space=self._space, dtype=fastest_dtype(), progress=progress
                )

    def finish(self, progress: Progress) -> None:
        """Build the rest. Other threads may search `index` meanwhile."""
        if not self.whole:
            total = sum(1 for _ in load_records(self._name))
            self.index = builtin_index(
                self._name, lambda done, _: progress(done, total), space=self._space
            )
            self.whole = True
