"""Indexes of the built-in corpora, built once and then kept in the cache."""

from contextlib import suppress
from pathlib import Path

from stealth_model._io import StrPath, exclusive
from stealth_model.data.builtin import Builtin, builtin
from stealth_model.data.labels import column_of
from stealth_model.data.records import text_identity
from stealth_model.encoder import Space
from stealth_model.encoder.network.runtime import fastest_dtype
from stealth_model.errors import StealthError, UsageError
from stealth_model.locations import cache_dir
from stealth_model.progress import Progress
from stealth_model.retrieval.index import Index


def builtin_index(
    name: str = "icd10",
    progress: Progress | None = None,
    *,
    space: Space | None = None,
    device: str = "auto",
    code_set: StrPath | None = None,
) -> Index:
    """The index of one of `BUILTIN_CORPORA`."""
    corpus, space = builtin(name, code_set), space or Space.default()
    folder = builtin_folder(corpus, space)
    with suppress(StealthError):  # a cache that is missing or damaged is simply built again
        return Index.load(folder, space=space, device=device)
    with exclusive(folder.with_name(f"{folder.name}.queue"), wait=True):
        with suppress(StealthError):  # whoever we waited for has probably built it
            return Index.load(folder, space=space, device=device)
        dtype = building_dtype(device)
        return Index.build(
            corpus, out=folder, space=space, device=device, dtype=dtype, progress=progress
        )


def building_dtype(device: str) -> str:
    """int8 where that is quick, since a new user is waiting."""
    return "int8" if fastest_dtype(device) == "int8" else "float32"


def with_terms(
    index: Index, terms: StrPath, *, code_set: StrPath | None = None, device: str = "auto"
) -> Index:
    """A copy of a built-in corpus's `index` with the aliases in a table of text and code,
    or in a corrected worklist.

    Where the corpus has one of the texts as an alias, the file's code replaces it.
    """
    if index.settings.builtin is None:
        raise UsageError(
            "Only a built-in corpus takes `terms`. Add rows to your own index instead."
        )
    corpus, name, rows = builtin(index.settings.builtin, code_set), Path(terms).name, {}
    for number, term in enumerate(corpus.terms(terms), start=1):
        if not (column := column_of(term, None, name)):
            raise StealthError(f"{name} has no column of codes. Name its columns text and code.")
        if (row := corpus.alias(term.text, term.fields[column].strip())) is None:
            raise StealthError(
                f"Term {number:,} of {name} has no code that {corpus.name} ({corpus.release}) "
                "can answer with. Correct its code."
            )
        rows[row.id] = row
    if not rows:
        raise StealthError(f"{name} has no terms. Give it a row of text and code for each.")
    texts = {text_identity(row.text) for row in rows.values()}
    own = index.copy()
    own.remove([row.id for row in index if "#" in row.id and text_identity(row.text) in texts])
    own.add(rows.values(), device=device, dtype="float32", show_texts=True)
    return own


def builtin_folder(corpus: Builtin, space: Space) -> Path:
    return cache_dir() / "indexes" / f"{corpus.edition}-{space.fingerprint[:12]}"
