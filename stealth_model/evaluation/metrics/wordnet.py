"""WordNet for METEOR, from NLTK's data or from the system's own copy."""

import io
import os
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus.reader import WordNetCorpusReader

WORDNET_FIX = "Install Debian's wordnet-base, or run `python -m nltk.downloader wordnet`."

_LEXICOGRAPHER_FILES = 45


class _SystemWordNet(WordNetCorpusReader):
    """A plain WordNet folder lacks two files that NLTK opens and METEOR never needs."""

    def open(self, file: str) -> Any:
        if file == "lexnames":
            return io.StringIO("".join(f"{n} file{n} 0\n" for n in range(_LEXICOGRAPHER_FILES)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        return None


class Synonyms:
    """What METEOR asks of WordNet. It asks about the same few words very often."""

    def __init__(self, reader: Any) -> None:
        self.synsets = lru_cache(maxsize=100_000)(reader.synsets)


def load_wordnet() -> Synonyms | None:
    """`WNSEARCHDIR`, WordNet's own variable, names a folder elsewhere."""
    return _load(os.environ.get("WNSEARCHDIR") or "/usr/share/wordnet")


@cache
def _load(folder: str) -> Synonyms | None:
    if Path(folder, "data.noun").is_file():
        nltk.data.path.append(folder)  # NLTK reads only from the folders on this list
        with warnings.catch_warnings(action="ignore"):  # that other languages are missing
            return Synonyms(_SystemWordNet(folder, None))
    with suppress(LookupError):
        nltk.corpus.wordnet.ensure_loaded()
        return Synonyms(nltk.corpus.wordnet)
    return None
