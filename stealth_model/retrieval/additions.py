"""Which rows an index gains from a corpus, and under which ids. None may contradict an old row."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, count, islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from stealth_model.data import Record
from stealth_model.data.builtin import Builtin
from stealth_model.data.labels import spelling
from stealth_model.data.reading import open_table
from stealth_model.errors import StealthError, UsageError
from stealth_model.retrieval.embedding import (
    CHUNK_ROWS,
    Corpus,
    as_record,
    as_records,
    text_columns_of,
)
from stealth_model.retrieval.labelled import check_additions

if TYPE_CHECKING:
    from stealth_model.retrieval.index import Index

_BLANK_ID = re.compile(r"row-\d+")  # what a reader puts in an empty cell of ids


class Additions:
    def __init__(
        self, index: "Index", corpus: Corpus, column: str | None, id_column: str | None
    ) -> None:
        self._index, self._corpus, self._column, self._id_column = index, corpus, column, id_column

    def checked(self, rows: Iterable[Record], show_texts: bool) -> Iterator[Record]:
        """`rows`, which are some of these, if the first of them are of the index's kind."""
        head = list(islice(rest := iter(rows), CHUNK_ROWS))
        names = partial(text_columns_of, self._corpus, self._column, head)
        check_additions(self._index.settings, head, names, self._index.space, show_texts)
        return chain(head, rest)

    def new(self) -> Iterator[Record]:
        """The rows that the index lacks. One with no id is known by its text, and gets a number."""
        index = self._index
        by_id, by_text = _Held(index, "id"), _Held(index, "text")
        first = sum(map(len, index.segments)) + 1
        numbers = (number for number in map(str, count(first)) if not by_id[number])
        for row, has_id in self._rows():
            stored = index.mask.stored(row)
            if has_id:
                if not (holders := by_id[row.id]):
                    yield row
                elif stored not in holders:
                    raise StealthError(
                        f"The index has another row with the id {row.id[:40]!r}. "
                        "Give `replace=True` to update it, or give the new row an id of its own."
                    )
            elif not (twins := by_text[row.text]):
                yield replace(row, id=next(numbers))
            elif not any(stored.fields.items() <= twin.fields.items() for twin in twins):
                raise StealthError(
                    f"A new row has the text of row {twins[0].id[:40]!r}, but other columns. "
                    "Remove that row first, or give the new rows ids, with `id_column`."
                )

    def replacements(self) -> list[Record]:
        """All the rows, if their ids are sure to say which old rows they stand for."""
        offered = list(self._rows())
        rows = [row for row, _ in offered]
        told = self._id_column or self._is_table or not all(row.id.isdecimal() for row in rows)
        if rows and not (told and all(has_id for _, has_id in offered)):
            raise UsageError(
                "These ids may be only row numbers, so `replace` could remove the wrong rows. "
                "Give every row an id, and name their column with `id_column`."
            )
        return rows

    @property
    def _is_table(self) -> bool:
        corpus = self._corpus
        return isinstance(corpus, str | PathLike) and (str(corpus) == "-" or Path(corpus).is_file())

    def _rows(self) -> Iterator[tuple[Record, bool]]:
        """Their columns take the index's spelling, or `Answer` would lie beside `answer`."""
        spelt = cache(partial(spelling, columns=self._index.columns))
        for row, has_id in self._read():
            fields = {spelt(name): cell for name, cell in row.fields.items()}
            yield replace(row, fields=fields) if len(fields) == len(row.fields) else row, has_id

    def _read(self) -> Iterator[tuple[Record, bool]]:
        """Each row, and whether its id is its own and not just its number in the corpus."""
        corpus, column, id_column = self._corpus, self._column, self._id_column
        if not isinstance(corpus, str | PathLike):
            rows = corpus.records() if isinstance(corpus, Builtin) else corpus
            for number, given in enumerate(rows, 1):
                yield as_record(given, number), isinstance(given, Record)
        elif self._is_table:
            with open_table(corpus, wanted=column) as table:
                has_ids = bool(id_column or table.find("id"))
                for row in table.records(column, id_column):
                    if row.text.strip():
                        yield row, has_ids and not _BLANK_ID.fullmatch(row.id)
        else:
            for row in as_records(corpus, column, id_column):
                yield row, bool(id_column) or not row.id.isdecimal()


class _Held:
    """An index's rows by their id or their text. It is filled when it is first asked."""

    def __init__(self, index: "Index", column: str) -> None:
        self._index, self._column = index, column

    def __getitem__(self, value: str) -> list[Record]:
        key = self._index.mask.key(self._column, value)
        return [self._index[position] for position in self._positions.get(key, ())]

    @cached_property
    def _positions(self) -> dict[str | None, list[int]]:
        found: dict[str | None, list[int]] = {}
        for position in self._index.positions():
            key = self._index.mask.cell(self._index[position], self._column)
            found.setdefault(key, []).append(position)
        return found
